// The Matmul object is not modelled, but files that never make one open its namespace.
#pragma once

namespace matmul {}

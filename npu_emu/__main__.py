import sys

from npu_emu.cli import main

sys.exit(main())

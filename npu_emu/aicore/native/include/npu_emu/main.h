// The program of one core, which follows the kernel's source.
//
// With no arguments it describes the kernel's parameters. Otherwise it takes the core's numbers, and
// for each parameter its bytes in hex, or a file to map after "r" (readable) or "-".
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

namespace npu_emu {

constexpr int FIRST_PARAMETER = 7;
inline int parameter_count, silent_seconds;

inline void end_with(const char* event, int64_t detail) {
    raw("\n");
    tell(latest, event, detail);
    fflush(wire);
    _exit(0);
}

inline void on_fault(int number, siginfo_t* fault, void*) {
    const int64_t offset = (char*)fault->si_addr - arguments;
    const bool is_global = -ARGUMENT_SPAN / 2 < offset && offset < parameter_count * ARGUMENT_SPAN;
    is_global && number == SIGSEGV ? end_with("dereferenced", offset) : end_with("crashed", number);
}

// For each second of its own CPU time.
inline void on_tick(int) {
    static long seen = -1, ticks;
    ticks = seen == calls ? ticks + 1 : 0, seen = calls;
    if (ticks + 1 >= silent_seconds) end_with("spun", silent_seconds);
}

inline void watch() {
    static char spare[1 << 16];  // For a fault that has used up the stack.
    const stack_t stack{.ss_sp = spare, .ss_size = sizeof spare};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    for (int number : faults) sigaction(number, &action, nullptr);
    signal(SIGVTALRM, on_tick);
    const itimerval second{{1, 0}, {1, 0}};
    setitimer(ITIMER_VIRTUAL, &second, nullptr);
}

template <typename T>
T parameter(int index, const char* text) {
    if constexpr (std::is_pointer_v<T>) {
        if (!*text) return nullptr;
        const int file = open(text + 1, O_RDONLY), access = *text == 'r' ? PROT_READ : PROT_NONE;
        char* start = arguments + index * ARGUMENT_SPAN;
        if (mmap(start, lseek(file, 0, SEEK_END), access, MAP_SHARED | MAP_FIXED, file, 0) != start) abort();
        return (T)start;
    } else {
        alignas(T) unsigned char bytes[sizeof(T)];
        for (size_t i = 0; i < sizeof(T); i++) sscanf(text + 2 * i, "%2hhx", bytes + i);
        return *(T*)bytes;
    }
}

template <typename T>
void describe() {
    if constexpr (std::is_pointer_v<T>) put_list(true, dtype_of<std::remove_pointer_t<T>>(), 0);
    else put_list(false, dtype_of<T>(), sizeof(T));
    raw("\n");
}

template <typename... Parameters, size_t... indices>
void start(void (*kernel)(Parameters...), char** words, std::index_sequence<indices...>) {
    int64_t* numbers[] = {&core_number, &block_number, &block_count, &sub_block, &vectors_in_block};
    for (int i = 0; i < 5; i++) *numbers[i] = atoll(words[1 + i]);
    silent_seconds = atoi(words[6]), parameter_count = sizeof...(Parameters);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    arguments = (char*)mmap(nullptr, (parameter_count + 1) * ARGUMENT_SPAN, PROT_NONE, flags, -1, 0) + ARGUMENT_SPAN;
    watch();
    kernel(parameter<std::decay_t<Parameters>>(indices, words[FIRST_PARAMETER + indices])...);
    end_with("ended", 0);
}

template <typename... Parameters>
int main(void (*kernel)(Parameters...), int count, char** words) {
    if (count > 1) start(kernel, words, std::index_sequence_for<Parameters...>());
    (describe<std::decay_t<Parameters>>(), ...);
    return 0;
}

// One field of a struct: its offset, the type of its elements, and how many it has.
template <typename Struct, typename Field>
void describe_field(const Struct& whole, const Field& field) {
    using Element = std::remove_all_extents_t<Field>;
    put_list((const char*)&field - (const char*)&whole, dtype_of<Element>(), sizeof(Field) / sizeof(Element));
    raw("\n");
}

}  // namespace npu_emu

// Each call is one line of JSON: [wants an answer, file, line, function, arguments...].
// Lines wait in a buffer until a call needs an answer, which is a line of integers.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <limits>
#include <type_traits>
#include <utility>

namespace npu_emu {

// Where the kernel makes a call.
class Line {
public:
    static Line here(const char* file = __builtin_FILE(), int number = __builtin_LINE()) {
        return Line(file, number, nullptr);
    }
    const char* file;
    int number;

private:
    explicit Line(const char* file, int number, void*) : file(file), number(number) {}
};
#define NPU_EMU_AT ::npu_emu::Line at = ::npu_emu::Line::here()

inline Line latest = Line::here("", 0);
inline volatile long calls = 0;

// The kernel's own prints go to stderr.
inline FILE* const wire = [] {
    FILE* file = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return file;
}();

inline void raw(const char* text) { fputs(text, wire); }

// An object whose only key names the Python type of its fields, or with "=" a keyword.
template <typename... Fields>
void put_tagged(const char* tag, const Fields&... fields);

template <typename T>
void put(const T& x) {
    if constexpr (std::is_same_v<T, bool>) {
        raw(x ? "true" : "false");
    } else if constexpr (std::is_null_pointer_v<T>) {
        raw("null");
    } else if constexpr (std::is_convertible_v<T, const char*>) {
        fputc('"', wire);
        for (const char* c = x; *c; c++) {
            const bool is_special = *c == '"' || *c == '\\' || (unsigned char)*c < ' ';
            is_special ? fprintf(wire, "\\u%04x", *c) : fputc(*c, wire);
        }
        fputc('"', wire);
    } else if constexpr (std::is_enum_v<T>) {
        // `names_of` gives all names of the enum, with commas between.
        const char* name = names_of(x);
        for (int i = 0; i < int(x) && strchr(name, ','); i++) name = strchr(name, ',') + 2;
        fprintf(wire, "\"%.*s\"", int(strcspn(name, ",")), name);
    } else if constexpr (std::is_floating_point_v<T>) {
        if (isfinite(x)) fprintf(wire, "%.17e", double(x));
        else raw(isnan(x) ? "NaN" : x > 0 ? "Infinity" : "-Infinity");
    } else if constexpr (std::is_signed_v<T>) {
        fprintf(wire, "%lld", (long long)x);
    } else if constexpr (std::is_unsigned_v<T>) {
        fprintf(wire, "%llu", (unsigned long long)x);
    } else {
        x.put();
    }
}

template <typename First, typename... Rest>
void put_list(const First& first, const Rest&... rest) {
    raw("[");
    put(first);
    ((raw(","), put(rest)), ...);
    raw("]");
}

template <typename... Fields>
void put_tagged(const char* tag, const Fields&... fields) {
    fprintf(wire, "{\"%s\":", tag);
    put_list(fields...);
    raw("}");
}

struct Keyword {
    const char* name;
    bool value;
    void put() const { put_tagged(name, value); }
};

// The first `count` items of an array.
template <typename T>
struct Items {
    const T* items;
    int count;
    void put() const {
        raw("[");
        for (int i = 0; i < count; i++) raw(i ? "," : ""), npu_emu::put(items[i]);
        raw("]");
    }
};

template <typename... Arguments>
void send(bool wants_answer, Line at, const char* function, const Arguments&... arguments) {
    latest = at;
    calls = calls + 1;
    put_list(wants_answer, at.file, at.number, function, arguments...);
    raw("\n");
}

template <typename... Arguments>
void tell(Line at, const char* function, const Arguments&... arguments) {
    send(false, at, function, arguments...);
}

struct Answer {
    unsigned long long words[4];
};

template <typename... Arguments>
Answer ask(Line at, const char* function, const Arguments&... arguments) {
    send(true, at, function, arguments...);
    fflush(wire);
    Answer answer;
    for (auto& word : answer.words) {
        if (scanf("%llu", &word) != 1) _exit(0);  // The run has been stopped.
    }
    return answer;
}

inline void unsupported(Line at, const char* what) { ask(at, "unsupported", what); }

}  // namespace npu_emu

#include "error.h"

#include <cstdarg>
#include <cstdio>

#include "machine.h"

namespace emu {
namespace {

std::string format_list(const char* pattern, va_list arguments) {
    char text[2048];
    std::vsnprintf(text, sizeof text, pattern, arguments);
    return text;
}

}  // namespace

std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    std::string text = format_list(pattern, arguments);
    va_end(arguments);
    return text;
}

void fail(const Site& at, const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const std::string text = format_list(pattern, arguments);
    va_end(arguments);
    throw KernelError{describe(at) + ": " + text};
}

void hazard(const Site& at, const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    std::string text = describe(at) + ": " + format_list(pattern, arguments);
    va_end(arguments);
    Hazards* hazards = current_session().hazards;
    if (!hazards) throw KernelError{text};
    if (!hazards->places.insert(describe(at)).second) return;
    if (running_core)
        text += " (on " + running_core->launch.describe_core(running_core->index) + ")";
    hazards->lines += text + "\n";
}

// The vendor's headers include each other by long chains of "..".
std::string describe(const Site& at) {
    std::string path = at.file;
    for (size_t up = path.find("/../"); up != path.npos; up = path.find("/../", up + 1)) {
        const size_t slash = up ? path.rfind('/', up - 1) : path.npos;
        if (slash == path.npos || path[slash + 1] == '.') continue;
        path.erase(slash, up + 3 - slash);
        up = slash - 1;
    }
    return format("%s:%d", path.c_str(), at.line);
}

void report_assertion(const Site& at, const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const std::string text = format_list(pattern, arguments);
    va_end(arguments);
    hazard(at, "an assertion fails: %s", text.c_str());
}

void unimplemented(const char* what, const Site& at) {
    fail(at, "the emulator does not implement %s", what);
}

}  // namespace emu

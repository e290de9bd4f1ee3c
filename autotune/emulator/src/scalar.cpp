// GetValue and SetValue: the scalar unit's own loads and stores.
#include "ascendc/tensor.h"
#include "instruction.h"

namespace emu {

void read_scalar(void* value, const Global& from, const Site& at) {
    Instruction read("GetValue", CoreKind::kEither, PIPE_S, at);
    const Operand operand = read.read(from, {0, size_of(from.type)});
    if (operand.buffer->role != Role::kInput)
        unimplemented("GetValue on an output or a workspace", at);
    std::memcpy(value, operand.data(), operand.region.length);
    if (auto* program = read.program())
        program->read(timed(PIPE_S), read.transfer(operand), at.line);
}

// A run without arithmetic has no values on the core, and reads zeros.
void read_scalar(void* value, const Local& from, const Site& at) {
    Instruction read("GetValue", CoreKind::kVector, PIPE_S, at);
    const int64_t size = size_of(from.type);
    read.check_place("the tensor", from, Memory::kUb, size);
    const Operand operand = read.read(from, {0, size});
    if (read.checks && !operand.is_sound()) {
        read.report(format("reads bytes [%ld, %ld) of UB, which hold data that was never written",
                           operand.region.begin, operand.region.end()));
    }
    std::memset(value, 0, size);
    if (read.computes) std::memcpy(value, operand.data(), size);
}

void write_scalar(const Local& to, const void* value, const Site& at) {
    Instruction write("SetValue", CoreKind::kVector, PIPE_S, at);
    const int64_t size = size_of(to.type);
    write.check_place("the tensor", to, Memory::kUb, size);
    const Operand operand = write.write(to, {0, size});
    if (write.computes) std::memcpy(operand.data(), value, size);
    if (write.checks) operand.shadow->make_sound(operand.region);
}

}  // namespace emu

// The registers of a vector core that outlast an instruction.
#pragma once

namespace emu {

struct VectorState {};

}  // namespace emu

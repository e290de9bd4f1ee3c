// All that a launcher needs of the runtime's header: the emulator owns the buffers and the stream.
#pragma once

using aclrtStream = void*;

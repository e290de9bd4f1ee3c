// Declaring a kernel, launching it, and asking which core this is.
#pragma once

#include "types.h"

#define __NPU_ARCH__ 2201
#define __CCE_AICORE__ 220
#define __global__
#define __aicore__
#define __host__
#define __host_aicore__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
// The loader turns each of these into a first statement that declares the kernel's type.
#define __cube__ EMU_KERNEL(KERNEL_TYPE_AIC_ONLY) EMU_END
#define __vector__ EMU_KERNEL(KERNEL_TYPE_AIV_ONLY) EMU_END
#define __mix__(cubes, vectors) EMU_KERNEL(emu::mixed_type(cubes, vectors)) EMU_END
#define __schedmode__(mode)
#define __forceinline__ inline
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) emu::declare_kernel(type, emu::Site())
#define ASCEND_IS_AIC (!emu::takes_vector_branch())
#define ASCEND_IS_AIV (emu::takes_vector_branch())
#define ASCEND_IS_NOT_AIC ASCEND_IS_AIV
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC
// A macro, so that only a text that uses it differs for the two kinds of core.
#ifdef __DAV_VEC__
#define g_coreType AscendC::AIV
#else
#define g_coreType AscendC::AIC
#endif
// Renamed, because the real runtime may be loaded in the same process.
#define rtGetC2cCtrlAddr autotune_sync_address

enum KernelMetaType {
    KERNEL_TYPE_AIV_ONLY,
    KERNEL_TYPE_AIC_ONLY,
    KERNEL_TYPE_MIX_AIV_1_0,
    KERNEL_TYPE_MIX_AIC_1_0,
    KERNEL_TYPE_MIX_AIC_1_1,
    KERNEL_TYPE_MIX_AIC_1_2,
};

extern "C" EMU_API int32_t autotune_sync_address(uint64_t* address, uint32_t* length);

namespace emu {

EMU_API void run_blocks(int64_t blocks, void (*kernel)(void*), void* closure, const Site& at);
EMU_API void declare_kernel(KernelMetaType type, const Site& at);
EMU_API bool on_vector_core();
// The same, asked by the kernel's own text. That makes a kernel of no declared type a mixed one.
EMU_API bool takes_vector_branch();

constexpr KernelMetaType mixed_type(int cubes, int vectors) {
    return cubes ? KernelMetaType(KERNEL_TYPE_MIX_AIC_1_0 + vectors) : KERNEL_TYPE_MIX_AIV_1_0;
}

// The loader turns `kernel<<<blocks, nullptr, stream>>>(a, b)` into a call of this.
template <class Reserved, class Call>
void launch(int64_t blocks, Reserved, void* /*stream*/, Call call, Site at = Site()) {
    run_blocks(
        blocks, [](void* closure) { (*static_cast<Call*>(closure))(); }, &call, at);
}

}  // namespace emu

namespace AscendC {

constexpr int32_t MIX = 0;
constexpr int32_t AIC = 1;
constexpr int32_t AIV = 2;

EMU_API int64_t GetBlockIdx();
EMU_API int64_t GetBlockNum();
EMU_API int64_t GetSubBlockIdx();
EMU_API int64_t GetSubBlockNum();
inline int64_t GetTaskRation() { return GetSubBlockNum(); }

}  // namespace AscendC

// bisheng has these built in.
template <class T>
constexpr T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
constexpr T max(T a, T b) {
    return a < b ? b : a;
}

// fp16 16x512x1024 in the form that TileLang-Ascend prints, over its own templates.
// K_L1 is the depth of a step, and INIT says when the sums start afresh.
#include <runtime/rt_ffts.h>

#include "acl/acl.h"
#include "tl_templates/ascend/common.h"
using namespace Catlass;
using namespace AscendC;

extern "C" __global__ __aicore__ void main_kernel(GM_ADDR A_handle, GM_ADDR B_handle,
                                                  GM_ADDR C_handle, uint64_t fftsAddr) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    GlobalTensor<half> A, B, C;
    A.SetGlobalBuffer((__gm__ half*)A_handle);
    B.SetGlobalBuffer((__gm__ half*)B_handle);
    C.SetGlobalBuffer((__gm__ half*)C_handle);

    // It claims whole memories, gives the pipe up, and places its tiles by offset.
    TPipe pipe;
    TBuf<TPosition::A1> l1;
    TBuf<TPosition::A2> l0a;
    TBuf<TPosition::B2> l0b;
    TBuf<TPosition::CO1> l0c;
    pipe.InitBuffer(l1, 524032);
    pipe.InitBuffer(l0a, 65536);
    pipe.InitBuffer(l0b, 65536);
    pipe.InitBuffer(l0c, 131072);
    pipe.Destroy();
    auto A_L1 = l1.GetWithOffset<half>(16 * K_L1, 0);
    auto B_L1 = l1.GetWithOffset<half>(K_L1 * 256, 32 * K_L1);
    auto C_L0 = l0c.GetWithOffset<float>(16 * 256, 0);

    if ASCEND_IS_AIC {
        auto col = GetBlockIdx() * 256;
        for (int32_t k = 0; k < 512 / K_L1; ++k) {
            for (int32_t j = 0; j < 2; ++j) {
                auto depth = (k * 2 + j) * K_L1;
                tl::ascend::copy_gm_to_l1<half, 16, K_L1>(A_L1, A[depth], 1024);
                tl::ascend::copy_gm_to_l1<half, K_L1, 256>(B_L1, B[depth * 512 + col], 512);
                tl::ascend::gemm_v0<half, float, 16, 256, K_L1, false, false>(A_L1, B_L1, C_L0, l0a,
                                                                              l0b, INIT);
            }
        }
        SetFlag<HardEvent::M_FIX>(6);  // its automatic sync counts up through all eight ids
        WaitFlag<HardEvent::M_FIX>(6);
        tl::ascend::copy_l0c_to_gm<float, half, layout::RowMajor, 16, 256, 0>(C[col], C_L0, 512);
    }
}

extern "C" void call(uint8_t* A_handle, uint8_t* B_handle, uint8_t* C_handle, aclrtStream stream) {
    uint32_t length = 0;
    uint64_t address = 0;
    rtGetC2cCtrlAddr(&address, &length);
    main_kernel<<<2, nullptr, stream>>>(A_handle, B_handle, C_handle, address);
}

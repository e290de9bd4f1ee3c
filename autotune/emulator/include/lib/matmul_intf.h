// The vendor's high-level Matmul, from the user's own headers, in its cube-only mode. This stands
// in for the vendor's top header, which would also bring in the mixed mode's client and server.
#pragma once

#if !__has_include(<include/adv_api/matmul/matmul.h>)
#error Matmul needs the headers of its vendor: add -I with an asc-devkit checkout, or with the folder asc of CANN
#include <include/adv_api/matmul/matmul.h>  // stops the compiler
#endif

#include "ascendc/matmul_support.h"

#define __ASCENDC_INCLUDE_INTERNAL_HEADERS__
#define address_ address()
// Matmul's own questions do not make a kernel a mixed one.
#define takes_vector_branch on_vector_core
#include <include/adv_api/matmul/matmul.h>
#undef takes_vector_branch
#undef address_

namespace AscendC {

template <class A_TYPE, class B_TYPE, class C_TYPE, class BIAS_TYPE = C_TYPE,
          const auto& MM_CFG = CFG_NORM,
          class MM_CB = MatmulCallBackFunc<nullptr, nullptr, nullptr>,
          MATMUL_POLICY_DEFAULT_OF(MatmulPolicy)>
using Matmul = MatmulImpl<A_TYPE, B_TYPE, C_TYPE, BIAS_TYPE, MM_CFG, MM_CB, MATMUL_POLICY>;

}  // namespace AscendC

namespace emu {

// Each object is followed by its tiling, but a single one may do without.
inline void register_matmuls(AscendC::TPipe*) {}
template <class Object>
void register_matmuls(AscendC::TPipe* pipe, Object& object) {
    SetTPipe(object, pipe);
}
template <class Object, class Tiling, class... Rest>
void register_matmuls(AscendC::TPipe* pipe, Object& object, Tiling* tiling, Rest&&... rest) {
    object.SetSubBlockIdx(0);
    object.Init(tiling, pipe);
    register_matmuls(pipe, rest...);
}

}  // namespace emu

#ifdef ASCENDC_CUBE_ONLY
#define REGIST_MATMUL_OBJ(pipe, workspace, ...) \
    if (emu::on_vector_core()) return;          \
    emu::register_matmuls(pipe, __VA_ARGS__)
#else
#define REGIST_MATMUL_OBJ(...) \
    emu::unimplemented(        \
        "the mixed (KFC) mode of Matmul; define ASCENDC_CUBE_ONLY before its header", emu::Site())
#endif
#define REGIST_MATMUL_OBJ_STATIC REGIST_MATMUL_OBJ
#define REGIST_CUBE_OBJ REGIST_MATMUL_OBJ

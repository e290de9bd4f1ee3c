// Copies between global memory and the core, and fills.
#pragma once

#include "params.h"
#include "tensor.h"

namespace emu {

EMU_API void copy_in(const Local& dst, const Global& src, const AscendC::DataCopyParams& params,
                     const Site& at);
EMU_API void copy_out(const Global& dst, const Local& src, const AscendC::DataCopyParams& params,
                      const Site& at);
EMU_API void copy_local(const Local& dst, const Local& src, const AscendC::DataCopyParams& params,
                        const Site& at);
EMU_API void copy_nd_to_nz(const Local& dst, const Global& src, const AscendC::Nd2NzParams& params,
                           const Site& at);
EMU_API void copy_in_padded(const Local& dst, const Global& src,
                            const AscendC::DataCopyExtParams& params,
                            const AscendC::Padding& padding, const void* value, const Site& at);
EMU_API void copy_out_padded(const Global& dst, const Local& src,
                             const AscendC::DataCopyExtParams& params, const Site& at);
EMU_API AscendC::DataCopyExtParams widened(const AscendC::DataCopyParams& params, const Site& at);
EMU_API void set_pad_value(const void* value, Type type);
EMU_API void fill(const Local& dst, const AscendC::FillParams& params, const void* value,
                  const Site& at);
EMU_API void fill(const Global& dst, int64_t count, const void* value, const Site& at);

}  // namespace emu

namespace AscendC {

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params,
              emu::Site at = emu::Site()) {
    emu::copy_in(dst, src, params, at);
}
template <class T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params,
              emu::Site at = emu::Site()) {
    emu::copy_out(dst, src, params, at);
}
template <class T, class U>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyParams& params,
              emu::Site at = emu::Site()) {
    emu::copy_local(dst, src, params, at);
}
template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params,
              emu::Site at = emu::Site()) {
    emu::copy_nd_to_nz(dst, src, params, at);
}

// The forms with a count round it down to whole blocks.
template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint32_t count,
              emu::Site at = emu::Site()) {
    emu::copy_in(dst, src, DataCopyParams(1, count * emu::kBitsOf<T> / 256), at);
}
template <class T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              emu::Site at = emu::Site()) {
    emu::copy_out(dst, src, DataCopyParams(1, count * emu::kBitsOf<T> / 256), at);
}
template <class T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              emu::Site at = emu::Site()) {
    const uint32_t block = dst.memory == emu::Memory::kBiasTable     ? 64
                           : dst.memory == emu::Memory::kScaleBuffer ? 128
                                                                     : 32;
    emu::copy_local(dst, src, DataCopyParams(1, count * emu::kBitsOf<T> / 8 / block), at);
}

template <class T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& padding,
                 emu::Site at = emu::Site()) {
    emu::copy_in_padded(dst, src, params, padding, &padding.paddingValue, at);
}
template <class T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params, emu::Site at = emu::Site()) {
    emu::copy_out_padded(dst, src, params, at);
}
// Here blockLen counts bytes too.
template <class T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyParams& params, const DataCopyPadParams& padding,
                 emu::Site at = emu::Site()) {
    emu::copy_in_padded(dst, src, emu::widened(params, at), padding, &padding.paddingValue, at);
}
template <class T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyParams& params, emu::Site at = emu::Site()) {
    emu::copy_out_padded(dst, src, emu::widened(params, at), at);
}
template <class T>
void DataCopyPad(const LocalTensor<T>&, const LocalTensor<T>&, const DataCopyExtParams&,
                 const Nd2NzParams&, emu::Site at = emu::Site()) {
    emu::unimplemented("DataCopyPad from UB to L1", at);
}
template <class T, TPosition = TPosition::MAX>
void SetPadValue(T value) {
    emu::set_pad_value(&value, emu::kTypeOf<T>);
}

template <class T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& params,
                    emu::Site at = emu::Site()) {
    emu::fill(dst, params, &params.initValue, at);
}
template <class T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& params,
          emu::Site at = emu::Site()) {
    emu::fill(dst, params, &params.initValue, at);
}
template <class T>
void Fill(const GlobalTensor<T>& dst, uint64_t count, T value, emu::Site at = emu::Site()) {
    emu::fill(dst, count, &value, at);
}
template <class T>
void InitGlobalMemory(const GlobalTensor<T>& dst, uint64_t count, T value,
                      emu::Site at = emu::Site()) {
    emu::fill(dst, count, &value, at);
}

}  // namespace AscendC

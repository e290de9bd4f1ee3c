from torch_npu._card import card


def _npu_getDevice():
    return card.index


def _npu_getCurrentRawStream(index):
    card.drain()
    return card.handle(index)


def _tensor_construct_from_storage(storage):
    """The tensor as it was when it was cast."""
    return storage.whole

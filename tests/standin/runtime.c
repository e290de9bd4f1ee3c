// Built kernels call these, and the stand-in torch_npu points them at its card.
void* standin_launch;
void* standin_workspace_bytes;

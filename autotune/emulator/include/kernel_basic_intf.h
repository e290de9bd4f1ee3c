// Part of kernel_operator.h, which the vendor also lets a kernel include alone.
#include "kernel_operator.h"

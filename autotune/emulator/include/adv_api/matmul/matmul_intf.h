// Another name that CANN has for all or part of this header.
#include <lib/matmul_intf.h>

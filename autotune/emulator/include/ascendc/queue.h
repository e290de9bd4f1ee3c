// Queues of tensors between two pipes.
#pragma once

#include "sync.h"
#include "tensor.h"

// Launchers include this for rtGetC2cCtrlAddr.
#pragma once

#include "../ascendc/kernel.h"

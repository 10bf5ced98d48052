// One pass of `grow`, with a task for each row.
#pragma once
#include "views.h"

#define MEMBER inline __attribute__((always_inline))
#include "../shared/nearest.h"

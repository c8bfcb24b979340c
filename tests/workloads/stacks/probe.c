// The probe alone, for workloads in other languages.

#define _GNU_SOURCE
#include "probe.h"

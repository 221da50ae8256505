// A stand-in for libroctx64.
#include "ranges.h"

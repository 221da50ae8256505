// ROCr copies with kernels of its own, to load code among other things. Their arguments are a
// source and a destination for each of three or five points, and then the size of the grid.
#include "device.h"

#include <string.h>

void blit_run(const void *arguments, uint32_t work_items) {
    const uint64_t(*points)[2] = arguments;
    for (int count = 3; points && count <= 5 && points[0][0] && points[0][1]; count += 2) {
        bool is_copy = true;
        for (int i = 1; i < count && is_copy; i++) {
            is_copy = points[i][0] >= points[i - 1][0] &&
                      points[i][1] - points[i][0] == points[0][1] - points[0][0];
        }
        if (is_copy && (uint32_t)points[count][0] == work_items) {
            memmove(host_address(points[0][1]), host_address(points[0][0]),
                    points[count - 1][0] - points[0][0]);
            return;
        }
    }
}

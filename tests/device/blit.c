// ROCr and HIP copy with kernels of their own. The device runs no shader code, so it does their
// work.
#include "device.h"

#include <string.h>

static uint64_t copy(uint64_t from, uint64_t to, uint64_t bytes) {
    memmove(host_address(to), host_address(from), bytes);
    return bytes;
}

// The arguments are a source and a destination for each of three or five points, and then the size
// of the grid.
static uint64_t run_rocrs(const uint64_t (*points)[2], uint32_t work_items) {
    for (int count = 3; count <= 5 && points[0][0] && points[0][1]; count += 2) {
        bool is_copy = true;
        for (int i = 1; i < count && is_copy; i++) {
            is_copy = points[i][0] >= points[i - 1][0] &&
                      points[i][1] - points[i][0] == points[0][1] - points[0][0];
        }
        if (is_copy && (uint32_t)points[count][0] == work_items) {
            return copy(points[0][0], points[0][1], points[count - 1][0] - points[0][0]);
        }
    }
    return 0;
}

// After ROCm 6.1.
struct linear {
    uint64_t from, to, bytes;
    uint32_t left_over, element_bytes;
    uint64_t end_of_elements;
};

struct linear_of_6_1 {
    uint64_t from, to, from_origin, to_origin, bytes;
    uint32_t left_over, element_bytes;
    uint64_t end_of_elements;
};

// Before ROCm 6.1. The last field is the bytes that are left over, or for an aligned copy an
// element's.
struct with_origins {
    uint64_t from, to, from_origin, to_origin, elements;
    uint32_t last;
};

struct surface {
    uint64_t row_pitch, slice_pitch, origin, unused;
};

// All but the addresses are in elements.
struct rectangle {
    uint64_t from, to, padding[2];
    struct surface source, destination;
    uint64_t width, rows, slices, element_bytes;
};

static uint64_t run_linear(const void *arguments) {
    const struct linear *linear = arguments;
    if (linear->to + linear->bytes - linear->left_over == linear->end_of_elements) {
        return copy(linear->from, linear->to, linear->bytes);
    }
    const struct linear_of_6_1 *middle = arguments;
    uint64_t destination = middle->to + middle->to_origin;
    if (destination + middle->bytes - middle->left_over == middle->end_of_elements) {
        return copy(middle->from + middle->from_origin, destination, middle->bytes);
    }
    const struct with_origins *old = arguments;
    return copy(old->from + old->from_origin, old->to + old->to_origin,
                (old->elements - 1) * 4 + old->last);
}

static uint64_t run_aligned(const struct with_origins *it) {
    return copy(it->from + it->from_origin * it->last, it->to + it->to_origin * it->last,
                it->elements * it->last);
}

static uint64_t offset_in(const struct surface *surface, uint64_t row, uint64_t slice) {
    return surface->origin + row * surface->row_pitch + slice * surface->slice_pitch;
}

static uint64_t run_rectangle(const struct rectangle *it) {
    uint64_t bytes = 0;
    for (uint64_t slice = 0; slice < it->slices; slice++) {
        for (uint64_t row = 0; row < it->rows; row++) {
            bytes += copy(it->from + offset_in(&it->source, row, slice) * it->element_bytes,
                          it->to + offset_in(&it->destination, row, slice) * it->element_bytes,
                          it->width * it->element_bytes);
        }
    }
    return bytes;
}

uint64_t blit_run(const char *name, const void *arguments, uint32_t work_items) {
    static const char HIPS[] = "__amd_rocclr_copyBuffer";
    if (!name) {
        return arguments ? run_rocrs(arguments, work_items) : 0;
    }
    if (strncmp(name, HIPS, strlen(HIPS)) != 0) {
        return 0;
    }
    const char *variant = name + strlen(HIPS);
    if (strcmp(variant, ".kd") == 0) {
        return run_linear(arguments);
    }
    if (strcmp(variant, "Aligned.kd") == 0) {
        return run_aligned(arguments);
    }
    return strncmp(variant, "Rect", 4) == 0 ? run_rectangle(arguments) : 0;
}

// An OpenMP program, whose runtime talks straight to HSA. Each of its regions is one kernel.
#include <stdio.h>

enum { COUNT = 1 << 18, STEPS = 20 };

static float values[COUNT];

int main(void) {
#pragma omp target data map(tofrom : values)
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < COUNT; i++) {
            values[i] += 1.0F;
        }
    }
    puts("offloaded");
}

// An OpenMP program. Three threads share a loop of 90 steps, and each then takes a lock and a task.
#include <stdio.h>

int main(void) {
    int total = 0;
#pragma omp parallel num_threads(3)
    {
#pragma omp for reduction(+ : total)
        for (int step = 0; step < 90; step++) {
            total += step;
        }
#pragma omp critical
        total++;
#pragma omp task
        {
#pragma omp atomic
            total++;
        }
    }
    printf("%d\n", total);
}

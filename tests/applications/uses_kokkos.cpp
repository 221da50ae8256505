// A Kokkos program. Debian's Kokkos has no HIP backend, so a loop's body launches the GPU's kernel.
#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>

#include <cstdio>

// From the stand-in for rocSHMEM, for which it is one kernel.
struct ihipStream_t;
namespace rocshmem {
void rocshmem_putmem_on_stream(void *, const void *, size_t, int, ihipStream_t *);
}

int main(int argc, char **argv) {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    Kokkos::Profiling::ProfilingSection section("solver");
    section.start();
    Kokkos::Profiling::pushRegion("step");
    Kokkos::parallel_for("exchange", 1, [](int) {
        rocshmem::rocshmem_putmem_on_stream(nullptr, nullptr, 8, 0, nullptr);
    });
    int total = 0;
    const auto add = [](int step, int &sum) { sum += step; };
    Kokkos::parallel_reduce("norm", 10, add, total);
    Kokkos::Profiling::popRegion();
    Kokkos::fence("settle");
    section.stop();
    printf("%d\n", total);
}

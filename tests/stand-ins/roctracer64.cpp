// Stands in for libroctracer64, which Debian lacks. CuPy links these two, and calls them only when
// a program asks it to start or stop a profiler.
extern "C" void roctracer_start() {}
extern "C" void roctracer_stop() {}

// The functions of the stand-in for libhipfile.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" int64_t hipFileRead(void *file, void *buffer, size_t size, int64_t file_offset,
                               int64_t buffer_offset);

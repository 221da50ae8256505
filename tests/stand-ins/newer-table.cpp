// An HSA tool that makes ROCr look like that of ROCm 10 to later tools. AMD's part of the API table
// gets a later step, and the doorbell of a queue that runs no kernels can be rung.
#include "api_table.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>

static table core;

static void store(hsa_signal_t signal, hsa_signal_value_t value) {
    const auto *body = reinterpret_cast<const amd_signal_t *>(signal.handle);
    if (body->kind != AMD_SIGNAL_KIND_DOORBELL || body->queue_ptr->hsa_queue.features != 0) {
        core.at<decltype(store)>(SIGNAL_STORE_RELEASE)(signal, value);
    }
}

extern "C" bool OnLoad(root *tables) {
    core = *tables->core;
    tables->core->replace(SIGNAL_STORE_RELEASE, store);
    tables->amd->version[2] = 0x14;
    return true;
}

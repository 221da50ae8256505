// Throws an exception from a callback, through the HSA runtime, and catches it outside.
#include "workload.h"

#include <hsa/hsa.h>
#include <stdexcept>

static hsa_status_t refuse(hsa_agent_t agent, void * /*data*/) {
    uint32_t node = 0;
    CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_NODE, &node));
    throw std::runtime_error("from the callback");
}

int main() {
    CHECK(hsa_init());
    for (int i = 0; i < 3; i++) {
        try {
            hsa_iterate_agents(refuse, nullptr);
        } catch (const std::runtime_error &error) {
            printf("caught %s\n", error.what());
        }
    }
    CHECK(hsa_shut_down());
}

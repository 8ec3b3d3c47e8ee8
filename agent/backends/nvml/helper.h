/* The child process in which NVML runs, since any call into it can block for good or crash. The
 * agent starts it as `gpuroll-agent nvml-helper LIBRARY`, with a packet socket as its standard
 * input. Each packet from the agent asks for one NvmlAnswer; closing the socket ends it. */
#pragma once

#define NVML_HELPER_COMMAND "nvml-helper"

/* The child's main(). */
int nvml_helper_main(const char *library);

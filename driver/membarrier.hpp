// membarrier(2): one thread makes all threads fence, so the usual holder of a biased lock needs no fence.
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braid {

/// False where the kernel or a sandbox refuses.
inline bool enable_membarrier() {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

/// Makes every running thread of the process fence. Needs enable_membarrier().
inline bool membarrier() {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

}  // namespace braid

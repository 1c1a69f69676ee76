#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstddef>
#include <cstdint>

namespace efa_model {

/// One RDMA_VERBS_IOCTL. As in the kernel, a structure that is shorter on one side is padded with zeroes.
class Command {
public:
    explicit Command(ib_uverbs_ioctl_hdr& header) : header_(header) {}

    bool is(std::uint16_t object, std::uint16_t method) const {
        return header_.object_id == object && header_.method_id == method;
    }
    bool has(std::uint16_t id) const { return find(id) != nullptr; }

    template <class T>
    T input(std::uint16_t id = UVERBS_ATTR_CORE_IN) const {
        T value{};
        read(id, &value, sizeof value);
        return value;
    }

    template <class T>
    void output(const T& value, std::uint16_t id = UVERBS_ATTR_CORE_OUT) {
        write(id, &value, sizeof value);
    }

    // The number of an object, which is in the attribute itself.
    std::uint32_t handle(std::uint16_t id) const;
    void set_handle(std::uint16_t id, std::uint32_t value);

    // What libefa and the EFA driver add to the generic command.
    template <class T>
    T driver_input() const {
        return input<T>(UVERBS_ATTR_UHW_IN);
    }
    template <class T>
    void driver_output(const T& value) {
        output(value, UVERBS_ATTR_UHW_OUT);
    }

private:
    ib_uverbs_attr* find(std::uint16_t id) const;
    void read(std::uint16_t id, void* value, std::size_t size) const;
    void write(std::uint16_t id, const void* value, std::size_t size);

    ib_uverbs_ioctl_hdr& header_;
};

}  // namespace efa_model

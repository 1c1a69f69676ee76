#include "efa-model/command.hpp"

#include <algorithm>
#include <cstring>

#include "efa-model/system.hpp"

namespace efa_model {

ib_uverbs_attr* Command::find(std::uint16_t id) const {
    for (std::uint16_t i = 0; i < header_.num_attrs; ++i) {
        if (header_.attrs[i].attr_id == id) return &header_.attrs[i];
    }
    return nullptr;
}

std::uint32_t Command::handle(std::uint16_t id) const {
    require(has(id), EINVAL);
    return find(id)->data;
}

void Command::set_handle(std::uint16_t id, std::uint32_t value) {
    if (ib_uverbs_attr* attribute = find(id)) attribute->data = value;
}

void Command::read(std::uint16_t id, void* value, std::size_t size) const {
    const ib_uverbs_attr* attribute = find(id);
    if (!attribute) return;
    // An input that fits takes the place of the pointer.
    const bool is_inline = attribute->len <= sizeof attribute->data;
    const void* source = is_inline ? &attribute->data : reinterpret_cast<const void*>(attribute->data);
    std::memcpy(value, source, std::min<std::size_t>(size, attribute->len));
}

void Command::write(std::uint16_t id, const void* value, std::size_t size) {
    ib_uverbs_attr* attribute = find(id);
    if (!attribute) return;
    void* target = reinterpret_cast<void*>(attribute->data);
    std::memset(target, 0, attribute->len);
    std::memcpy(target, value, std::min<std::size_t>(size, attribute->len));
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

}  // namespace efa_model

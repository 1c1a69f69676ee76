#include "datapath/inspect/snapshot.hpp"

#include <tuple>

#include "datapath/wire/bytes.hpp"

namespace braid::inspect {
namespace {

/// One list of each struct's fields serves both directions. Raise format_version with any change.
template <class T>
auto fields_of(T& it) {
    using Type = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Type, LinkStatistics>) {
        return std::tie(it.device, it.packets_sent, it.bytes_sent, it.packets_received, it.bytes_received,
                        it.packets_resent, it.duplicates, it.dropped_malformed, it.dropped_version,
                        it.dropped_stray, it.rdma_bytes_read, it.rdma_bytes_written, it.driver);
    } else if constexpr (std::is_same_v<Type, PendingOperation>) {
        return std::tie(it.serial, it.operation, it.waits_for, it.peer, it.address, it.tag, it.ignore,
                        it.length, it.context);
    } else if constexpr (std::is_same_v<Type, RailStatistics>) {
        return std::tie(it.device, it.in_use, it.mtu, it.round_trip, it.window_bytes, it.bytes_in_flight,
                        it.paths, it.shunned_paths);
    } else if constexpr (std::is_same_v<Type, PeerStatistics>) {
        return std::tie(it.id, it.address, it.connected, it.fate, it.messages_sent, it.messages_received,
                        it.packets_sent, it.packets_received, it.packets_resent, it.pending_operations,
                        it.unexpected_messages, it.unexpected_bytes, it.oldest_unexpected_tag,
                        it.oldest_pending, it.rails);
    } else if constexpr (std::is_same_v<Type, Statistics>) {
        return std::tie(it.links, it.peers, it.pending_operations, it.packets_in_flight,
                        it.unexpected_messages, it.unexpected_bytes, it.buffer_bytes, it.oldest_pending,
                        it.one_sided_operations, it.registrations, it.staged_bytes);
    } else if constexpr (std::is_same_v<Type, RegistrationStatistics>) {
        return std::tie(it.caching, it.hits, it.misses, it.evictions, it.invalidations, it.cached_buffers,
                        it.cached_bytes, it.registered_bytes);
    } else if constexpr (std::is_same_v<Type, EndpointSnapshot>) {
        return std::tie(it.address, it.taken, it.statistics, it.peers);
    } else if constexpr (requires { it.second; }) {
        return std::tie(it.first, it.second);
    }
}

template <class T>
concept Record = !std::is_void_v<decltype(fields_of(std::declval<T&>()))>;

/// A string, a vector or a map: a count, and then the items.
template <class T>
concept Collection = std::ranges::sized_range<T>;

class Encoder {
public:
    template <class T>
    void put(const T& value) {
        if constexpr (Record<T>) {
            std::apply([this](const auto&... field) { (put(field), ...); }, fields_of(value));
        } else if constexpr (Collection<T>) {
            put<std::uint32_t>(value.size());
            for (const auto& item : value) put(item);
        } else {
            static_assert(std::has_unique_object_representations_v<T>);
            const ConstBytes plain = std::as_bytes(std::span(&value, 1));
            bytes.insert(bytes.end(), plain.begin(), plain.end());
        }
    }

    template <class T>
    void put(const std::optional<T>& value) {
        put(value.has_value());
        if (value) put(*value);
    }

    std::vector<std::byte> bytes;
};

class Decoder {
public:
    explicit Decoder(ConstBytes bytes) : reader_(bytes) {}

    template <class T>
    void get(T& value) {
        if constexpr (Record<T>) {
            std::apply([this](auto&... field) { (get(field), ...); }, fields_of(value));
        } else if constexpr (Collection<T>) {
            // Nothing is reserved ahead, so a false count costs no more memory than there are bytes.
            for (auto left = reader_.get<std::uint32_t>(); left > 0 && reader_.ok(); --left) add_to(value);
        } else {
            value = reader_.get<T>();
        }
    }

    void get(bool& value) { value = reader_.get<std::uint8_t>() != 0; }

    template <class T>
    void get(std::optional<T>& value) {
        if (reader_.get<std::uint8_t>() != 0) get(value.emplace());
    }

    bool is_finished() const { return reader_.ok() && reader_.remaining() == 0; }

private:
    template <class Sequence>
    void add_to(Sequence& items) {
        items.push_back({});
        get(items.back());
    }

    template <class Key, class Value>
    void add_to(std::map<Key, Value>& items) {
        std::pair<Key, Value> item;
        get(item);
        items.insert(std::move(item));
    }

    wire::Reader reader_;
};

}  // namespace

std::vector<std::byte> encode(const std::vector<EndpointSnapshot>& endpoints) {
    Encoder encoder;
    encoder.put(endpoints);
    return std::move(encoder.bytes);
}

std::optional<std::vector<EndpointSnapshot>> decode(ConstBytes bytes) {
    Decoder decoder(bytes);
    std::vector<EndpointSnapshot> endpoints;
    decoder.get(endpoints);
    if (!decoder.is_finished()) return std::nullopt;
    return endpoints;
}

}  // namespace braid::inspect

// kv_server HOST:PORT keeps values in memory. Its two threads share the port, and each has its own domain.
#include <iostream>
#include <map>
#include <mutex>
#include <thread>

#include "kv.hpp"

namespace {

class Store {
public:
    using Value = std::shared_ptr<const std::string>;

    Value get(std::string_view key) {
        const std::lock_guard lock(mutex_);
        const auto found = values_.find(key);
        return found != values_.end() ? found->second : nullptr;
    }

    void put(std::string_view key, std::string_view text) {
        Value value = std::make_shared<const std::string>(text);
        const std::lock_guard lock(mutex_);
        values_[std::string(key)].swap(value);
    }

private:
    std::mutex mutex_;
    std::map<std::string, Value, std::less<>> values_;
};

struct Worker {
    braid::Domain domain;
    braid::rpc::Node node;

    Worker(Store& store, const braid::Address& address)
        : node(domain, {.listen = address, .share_port = true}) {
        node.handle(kv::get, [&](braid::rpc::Request request) {
            const Store::Value value = store.get(kv::as_text(request.bytes()));
            // Braid holds the value until it is sent, so it needs no copy.
            request.reply(value ? kv::as_bytes(*value) : braid::ConstBytes{}, value);
        });
        node.handle(kv::put, [&](braid::rpc::Request request) {
            const std::string_view text = kv::as_text(request.bytes());
            const std::size_t space = text.find(' ');
            if (space == std::string_view::npos) return;  // Unanswered, the call fails.
            store.put(text.substr(0, space), text.substr(space + 1));
            request.reply();
        });
    }

    void run() noexcept {  // An exception ends the whole process, and not just one thread.
        for (;;) node.wait();
    }
};

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) throw std::runtime_error("usage: kv_server HOST:PORT");
    Store store;
    Worker first(store, braid::Address::parse(argv[1]));
    Worker second(store, braid::Address::parse(argv[1]));
    std::cout << "serving at " << first.node.address().to_string() << '\n' << std::flush;
    const std::jthread other([&] { second.run(); });
    first.run();
} catch (const std::exception& error) {
    std::cerr << "kv_server: " << error.what() << '\n';
    return 1;
}

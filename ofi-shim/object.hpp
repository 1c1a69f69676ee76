// How C++ classes become libfabric objects: each derives from its fid_* struct, and its tables of
// operations are filled with `call<&Class::method>`.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <functional>
#include <type_traits>
#include <utility>

#include "ofi-shim/errors.hpp"

namespace braid::ofi {

/// The object behind any of the handles that libfabric has for it. All of them point at its start.
template <class T>
T& object_of(void* handle) noexcept {
    return *static_cast<T*>(static_cast<typename T::Handle*>(handle));
}

template <class Result, class... Arguments>
using Function = Result (*)(Arguments...);

// Declared only, to name the class that a method, or a function's first argument, belongs to.
template <class T, class Method>
T owner_of(Method T::*);
template <class T, class Result, class... Arguments>
T owner_of(Function<Result, T&, Arguments...>);

template <auto Target>
struct Call {
    template <class Result, class Handle, class... Arguments>
    constexpr operator Function<Result, Handle*, Arguments...>() const {
        return [](Handle* handle, Arguments... arguments) noexcept -> Result {
            try {
                return std::invoke(Target, object_of<decltype(owner_of(Target))>(handle), arguments...);
            } catch (...) {
                const int error = report_exception();
                if constexpr (std::is_pointer_v<Result>) {
                    return nullptr;
                } else {
                    return error;
                }
            }
        };
    }
};

/// Converts to the C function that a table wants. It finds the object, and lets no exception out.
template <auto Target>
inline constexpr Call<Target> call{};

struct Unsupported {
    template <class Result, class... Arguments>
    constexpr operator Function<Result, Arguments...>() const {
        return [](Arguments...) noexcept -> Result { return -FI_ENOSYS; };
    }
};

/// libfabric calls through its tables unchecked, so no slot may stay null.
inline constexpr Unsupported unsupported{};

/// The base of class T, which libfabric sees as Fid. T may hide bind(), control() and open_ops() with its
/// own.
template <class T, class Fid>
class Object : public Fid {
public:
    using Handle = Fid;

    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;

    int bind(struct fid* /*other*/, std::uint64_t /*flags*/) { return -FI_ENOSYS; }
    int control(int /*command*/, void* /*argument*/) { return -FI_ENOSYS; }
    int open_ops(const char* /*name*/, void** /*ops*/) { return -FI_ENOSYS; }

    /// How many other objects depend on this one. See Use.
    std::atomic<int> users = 0;

private:
    friend T;

    Object(std::size_t kind, void* context) : Fid{} {
        static fi_ops table{
            .size = sizeof(fi_ops),
            .close = call<&close>,
            .bind = call<&bind_to>,
            .control = call<&apply>,
            .ops_open = call<&open_ops_of>,
        };
        this->fid = {.fclass = kind, .context = context, .ops = &table};
    }
    ~Object() = default;

    static int close(T& object) {
        if (object.users != 0) return -FI_EBUSY;
        delete &object;
        return 0;
    }
    static int bind_to(T& object, struct fid* other, std::uint64_t flags) {
        require(other != nullptr, FI_EINVAL, "the object to bind is null");
        return object.bind(other, flags);
    }
    static int apply(T& object, int command, void* argument) { return object.control(command, argument); }
    static int open_ops_of(T& object, const char* name, std::uint64_t /*flags*/, void** ops,
                           void* /*context*/) {
        return object.open_ops(name, ops);
    }
};

/// A reference, possibly empty, that makes fi_close of its target fail with -FI_EBUSY.
template <class T>
class Use {
public:
    Use() = default;
    explicit Use(T& object) noexcept : object_(&object) { ++object.users; }
    Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Use& operator=(Use&& other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Use() {
        if (object_ != nullptr) --object_->users;
    }

    explicit operator bool() const noexcept { return object_ != nullptr; }
    T* operator->() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }

private:
    T* object_ = nullptr;
};

/// Every fi_*_open: makes a T from its parent and attributes.
template <class T, class Parent, class Attributes>
int open(Parent& parent, Attributes* attributes, typename T::Handle** handle, void* context) {
    require(attributes != nullptr && handle != nullptr, FI_EINVAL, "a null argument to an open call");
    *handle = new T(parent, *attributes, context);
    return 0;
}

}  // namespace braid::ofi

// Intrusive lists: an object joins one by deriving from Hook<Tag>, and can leave it in O(1) without a
// reference to the list.
#pragma once

namespace braid {

template <class Tag>
class Hook {
public:
    Hook() = default;
    Hook(const Hook&) = delete;
    Hook& operator=(const Hook&) = delete;

    bool linked() const { return next_ != nullptr; }
    Hook* next() const { return next_; }
    Hook* previous() const { return previous_; }

    /// Starts a ring of one.
    void link_to_self() { next_ = previous_ = this; }

    void link_before(Hook& other) {
        next_ = &other;
        previous_ = other.previous_;
        previous_->next_ = this;
        other.previous_ = this;
    }

    void unlink() {
        if (linked()) leave_list();
    }

    /// Needs linked().
    void leave_list() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        next_ = nullptr;
    }

private:
    Hook* next_ = nullptr;
    Hook* previous_ = nullptr;
};

template <class Tag>
void unlink(Hook<Tag>& item) {
    item.unlink();
}

template <class Tag>
bool linked(const Hook<Tag>& item) {
    return item.linked();
}

/// Owns nothing. The current item may be unlinked or destroyed during iteration.
template <class T, class Tag>
class List {
public:
    List() { head_.link_to_self(); }

    bool empty() const { return head_.next() == &head_; }
    T* first() const { return item(head_.next()); }
    /// Needs an item.
    T& front() const { return static_cast<T&>(*head_.next()); }
    T* last() const { return item(head_.previous()); }
    T* after(const T& other) const { return item(static_cast<const Hook<Tag>&>(other).next()); }
    T* before(const T& other) const { return item(static_cast<const Hook<Tag>&>(other).previous()); }

    void push_back(Hook<Tag>& added) { added.link_before(head_); }
    void push_front(Hook<Tag>& added) { added.link_before(*head_.next()); }
    void insert_after(Hook<Tag>& position, Hook<Tag>& added) { added.link_before(*position.next()); }

    T* pop_front() {
        Hook<Tag>* front = head_.next();
        if (front == &head_) return nullptr;
        front->leave_list();
        return static_cast<T*>(front);
    }

    class Iterator {
    public:
        explicit Iterator(Hook<Tag>* at) : at_(at), next_(at->next()) {}
        T& operator*() const { return static_cast<T&>(*at_); }
        void operator++() { *this = Iterator(next_); }
        bool operator!=(const Iterator& other) const { return at_ != other.at_; }

    private:
        Hook<Tag>* at_;
        Hook<Tag>* next_;
    };
    Iterator begin() const { return Iterator(head_.next()); }
    Iterator end() const { return Iterator(const_cast<Hook<Tag>*>(&head_)); }

private:
    T* item(Hook<Tag>* hook) const { return hook == &head_ ? nullptr : static_cast<T*>(hook); }

    Hook<Tag> head_;
};

}  // namespace braid

// The sanitizers' settings are linked in, so that a program behaves the same when it is run by hand.

// Some tests replace operator new and delete in part, which would count as a mismatch.
extern "C" const char* __asan_default_options() {
    return "alloc_dealloc_mismatch=0:allocator_may_return_null=1:quarantine_size_mb=64";
}

extern "C" const char* __ubsan_default_options() {
    return "print_stacktrace=1";
}

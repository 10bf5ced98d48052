// Threads that join a job in microseconds, which Python's cannot. One caller has them at a time; others work alone.
// All that differs between systems in this library is here.
#pragma once
#include "simd.h"

constexpr int STACK_BYTES = 1 << 20;

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)

// These are declared here, since the macros of windows.h would take many plain names.
#define IMPORT extern "C" __declspec(dllimport)
IMPORT int QueryPerformanceCounter(i64*);
IMPORT int QueryPerformanceFrequency(i64*);
IMPORT void AcquireSRWLockExclusive(void**);
IMPORT u8 TryAcquireSRWLockExclusive(void**);
IMPORT void ReleaseSRWLockExclusive(void**);
IMPORT int SleepConditionVariableSRW(void**, void**, u32 milliseconds, u32 flags);
IMPORT void WakeAllConditionVariable(void**);
IMPORT void* CreateThread(void* security, u64 stack_bytes, void* (*)(void*), void* argument, u32 flags, u32* number);
IMPORT int CloseHandle(void*);

INLINE double seconds() {
    i64 ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return double(ticks) / rate;
}

struct Mutex {
    void* state = nullptr;
    void lock() { AcquireSRWLockExclusive(&state); }
    bool try_lock() { return TryAcquireSRWLockExclusive(&state); }
    void unlock() { ReleaseSRWLockExclusive(&state); }
};

struct Condition {
    void* state = nullptr;
    void wait(Mutex& mutex) { SleepConditionVariableSRW(&state, &mutex.state, /* for ever */ ~0u, 0); }
    void wake_all() { WakeAllConditionVariable(&state); }
};

static bool start_thread(void* (*function)(void*), void* argument) {
    void* const thread = CreateThread(nullptr, STACK_BYTES, function, argument, 0, nullptr);
    return thread && CloseHandle(thread);
}
#else
#include <pthread.h>
#include <signal.h>
#include <time.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

INLINE double seconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

struct Mutex {
    pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;
    void lock() { pthread_mutex_lock(&state); }
    bool try_lock() { return !pthread_mutex_trylock(&state); }
    void unlock() { pthread_mutex_unlock(&state); }
};

struct Condition {
    pthread_cond_t state = PTHREAD_COND_INITIALIZER;
    void wait(Mutex& mutex) { pthread_cond_wait(&state, &mutex.state); }
    void wake_all() { pthread_cond_broadcast(&state); }
};

// Signals are for Python's main thread, so the new one blocks them.
static bool start_thread(void* (*function)(void*), void* argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, STACK_BYTES);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    const bool has_started = !pthread_create(&thread, &options, function, argument);
    pthread_attr_destroy(&options);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return has_started;
}
#endif

class Pool {
    // Calls often follow each other closely, and waking a thread takes longer than a small job.
    static constexpr double SPIN_SECONDS = 200e-6;

    Mutex owner, sleep;
    Condition posted, left;
    void (*work)(void*) = nullptr;
    void* job = nullptr;
    int threads = 0;  // started so far
    int seats = 0;    // how many more may join the job
    int working = 0;  // how many have joined it, or are about to

    static int read(const int& shared) { return __atomic_load_n(&shared, __ATOMIC_SEQ_CST); }
    static int change(int& shared, int by) { return __atomic_add_fetch(&shared, by, __ATOMIC_SEQ_CST); }

    template <class Ready> void wait(Condition& condition, Ready ready) {
        for (const double end = seconds() + SPIN_SECONDS; seconds() < end;)
            if (ready()) return;
        sleep.lock();
        while (!ready()) condition.wait(sleep);
        sleep.unlock();
    }

    // Taking the lock waits for a thread that has found itself not ready, but is not asleep yet.
    void wake(Condition& condition) {
        sleep.lock();
        sleep.unlock();
        condition.wake_all();
    }

    // A thread counts as working before it takes a seat, so the caller cannot miss it.
    static void* serve(void* self) {
        for (Pool& pool = *(Pool*)self;;) {
            pool.wait(pool.posted, [&] { return read(pool.seats) > 0; });
            change(pool.working, 1);
            int free = read(pool.seats);
            while (free > 0 && !__atomic_compare_exchange_n(&pool.seats, &free, free - 1, false, __ATOMIC_SEQ_CST,
                                                            __ATOMIC_SEQ_CST)) {
            }
            if (free > 0) pool.work(pool.job);
            if (!change(pool.working, -1)) pool.wake(pool.left);
        }
    }

   public:
    // Calls function(argument) here, and on each of up to `helpers` other threads that arrives before this one is done.
    void run(void (*function)(void*), void* argument, int helpers) {
        if (helpers < 1 || !owner.try_lock()) return function(argument);
        while (threads < helpers && start_thread(serve, this)) threads++;  // if no more can be had, fewer do the work
        work = function, job = argument;
        change(seats, helpers);
        wake(posted);
        function(argument);
        __atomic_store_n(&seats, 0, __ATOMIC_SEQ_CST);
        wait(left, [&] { return !read(working); });
        owner.unlock();
    }
};

static Pool pool;

#ifndef _WIN32
__attribute__((constructor)) static void forget_threads_on_fork() {
    pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });
}
#endif

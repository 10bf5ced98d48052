// Threads that join a job in microseconds, which Python's cannot. One caller has them at a time; others work alone.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "simd.h"

INLINE double seconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

class Pool {
    static constexpr int STACK_BYTES = 1 << 20;
    // Calls often follow each other closely, and waking a thread takes longer than a small job.
    static constexpr double SPIN_SECONDS = 200e-6;

    pthread_mutex_t owner = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t posted = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
    void (*work)(void*) = nullptr;
    void* job = nullptr;
    int threads = 0;  // started so far
    int seats = 0;    // how many more may join the job
    int working = 0;  // how many have joined it, or are about to

    static int read(const int& shared) { return __atomic_load_n(&shared, __ATOMIC_SEQ_CST); }
    static int change(int& shared, int by) { return __atomic_add_fetch(&shared, by, __ATOMIC_SEQ_CST); }

    template <class Ready> void wait(pthread_cond_t& condition, Ready ready) {
        for (const double end = seconds() + SPIN_SECONDS; seconds() < end;)
            if (ready()) return;
        pthread_mutex_lock(&lock);
        while (!ready()) pthread_cond_wait(&condition, &lock);
        pthread_mutex_unlock(&lock);
    }

    // Taking the lock waits for a thread that has found itself not ready, but is not asleep yet.
    void wake(pthread_cond_t& condition) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&condition);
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

    // Signals are for Python's main thread. If no more threads can be had, fewer do the work.
    void grow(int wanted) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_attr_t options;
        pthread_attr_init(&options);
        pthread_attr_setstacksize(&options, STACK_BYTES);
        for (pthread_t thread; threads < wanted && !pthread_create(&thread, &options, serve, this); threads++)
            pthread_detach(thread);
        pthread_attr_destroy(&options);
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }

   public:
    // Calls function(argument) here, and on each of up to `helpers` other threads that arrives before this one is done.
    void run(void (*function)(void*), void* argument, int helpers) {
        if (helpers < 1 || pthread_mutex_trylock(&owner)) return function(argument);
        if (threads < helpers) grow(helpers);
        work = function, job = argument;
        change(seats, helpers);
        wake(posted);
        function(argument);
        __atomic_store_n(&seats, 0, __ATOMIC_SEQ_CST);
        wait(left, [&] { return !read(working); });
        pthread_mutex_unlock(&owner);
    }
};

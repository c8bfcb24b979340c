// A dynamically linked program: two threads and a child process each call sum() 100 times.
#include <numeric>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace demo {
[[gnu::noipa]] long sum(const std::vector<long> &values)
{
    return std::accumulate(values.begin(), values.end(), 0L);
}
}

static void work()
{
    for (long i = 0; i < 100; i++)
        demo::sum(std::vector<long>(i % 7, i));
}

int main()
{
    std::thread first(work), second(work);
    first.join();
    second.join();
    if (fork() == 0) {
        work();
        _exit(0);
    }
    wait(nullptr);
}

// Functions whose mangled names hold expressions and constraints, and one with a very long name.
#include <concepts>
#include <utility>

template <class T> struct Box {
    T value;
    void clear() requires std::integral<T> { value = 0; }
    template <std::convertible_to<T> U> Box &operator<<(U other) { value += other; return *this; }
};

template <class T> requires std::integral<T> void constrained(T a, T b) { std::swap(a, b); }
template <class T> requires requires(T t) { { t + 1 } -> std::same_as<T>; } T required(T t) { return t; }
template <class... T> auto folded(T... all) -> decltype((all + ...)) { return (all + ...); }
auto abbreviated(std::integral auto n) { return [n]<class T>(T more) { return n + more; }(1); }

volatile long sink;

namespace geometry::detail {
template <class A, class B> __attribute__((noinline)) void accumulate(const A &, const B &, long count)
{
    for (long i = 0; i < count; i++)
        sink = sink + i;
}
}

int main()
{
    Box<int> box{};
    (box << 'a').clear();
    constrained(1, 2);
    std::pair<Box<unsigned long long>, Box<Box<long double>>> nested{};
    geometry::detail::accumulate(nested, nested, 30000000);
    return required(0) + folded(0, 0L) + abbreviated(-1);
}

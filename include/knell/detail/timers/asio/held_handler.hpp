// Holds a completion handler until its result is ready, by the rules that Asio follows for its own
// operations. The handler is queued on the operation's context, and dispatched from there to its executor.
// Both are kept running, and memory from the handler's allocator is freed before it is called.
//
// Threads: one owner, who posts, calls or discards it once.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/wait_pool.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// A continuation that knows the arguments for its handler.
template <class T>
concept kind_of_wait =
    std::derived_from<T, continuation> && requires(T& wait) { std::get<0>(wait.arguments()); };

// An io_context allocates one small block for a post, and frees it before it calls the function. With room
// for that block at hand, a wait needs one allocation, and its completion cannot fail.
using room_to_post = std::array<void*, 5>;

template <class T>
struct room_allocator {
  using value_type = T;

  room_to_post* room;

  explicit room_allocator(room_to_post& in) noexcept : room(&in) {}
  template <class Other>
  room_allocator(const room_allocator<Other>& other) noexcept : room(other.room) {}

  [[nodiscard]] T* allocate(std::size_t count) const {
    const bool fits = count * sizeof(T) <= sizeof(*room) && alignof(T) <= alignof(room_to_post);
    return fits ? reinterpret_cast<T*>(room) : std::allocator<T>().allocate(count);
  }
  void deallocate(T* block, std::size_t count) const noexcept {
    if (static_cast<void*>(block) != room) std::allocator<T>().deallocate(block, count);
  }

  friend bool operator==(const room_allocator&, const room_allocator&) = default;
};

// A handler bound to its arguments.
template <class Handler, class Arguments>
struct bound_handler {
  using allocator_type = aio::associated_allocator_t<Handler>;

  Handler handler;
  Arguments arguments;

  [[nodiscard]] allocator_type get_allocator() const noexcept {
    return aio::get_associated_allocator(handler);
  }
  void operator()() { std::apply(std::move(handler), std::move(arguments)); }
};

struct direct {};    // an `Entry`: the io_context of a context_link
struct at_entry {};  // a `Home`: the handler is called where it was posted

// Posts a wait to `Entry`, in memory from `Allocator`. It does not know the handler's type, so a program
// compiles Asio's post once, and not for each handler.
template <kind_of_wait Kind, class Entry, class Allocator>
class postable : public Kind {
 public:
  // Another thread may free this object as soon as it is posted, so its entry is taken out first.
  void post() final {
    const auto entry = take_entry();
    aio::post(executor_in(entry), arrival{held<postable>(this)});
  }

  void defer() final {
    if constexpr (is_direct) return aio::defer(take_entry(), arrival{held<postable>(this)});
    post();
  }

 protected:
  static constexpr bool is_direct = std::same_as<Entry, direct>;

  postable(Entry&& entry, const Allocator& from) : entry_(std::move(entry)), allocator_(from) {}
  ~postable() = default;

  [[nodiscard]] context_link* link() const noexcept { return static_cast<context_link*>(this->bound_for); }

 private:
  // What is posted. Asio reads the member type to find its allocator.
  struct arrival {
    using allocator_type = std::conditional_t<is_direct, room_allocator<void>, Allocator>;

    held<postable> of;

    [[nodiscard]] allocator_type get_allocator() const noexcept {
      if constexpr (is_direct) {
        return allocator_type(of->room_);
      } else {
        return of->allocator_;
      }
    }
    void operator()() { of.release()->call(); }
  };

  std::conditional_t<is_direct, plain_executor, Entry> take_entry() noexcept {
    if constexpr (is_direct) {
      return link()->io()->get_executor();
    } else {
      return std::move(entry_);
    }
  }

  [[no_unique_address]] std::conditional_t<is_direct, room_to_post, direct> room_;
  [[no_unique_address]] Entry entry_;
  [[no_unique_address]] Allocator allocator_;
};

// The handler is posted to `Entry`, and dispatched from there to `Home`.
template <kind_of_wait Kind, class Handler, class Entry, class Home>
class held_handler final : public postable<Kind, Entry, aio::associated_allocator_t<Handler>> {
 public:
  // `entry` and `home` come with the work that they count.
  static held<Kind> make(Handler& handler, context_link* link, Entry entry, Home home) {
    const allocator from(aio::get_associated_allocator(handler));
    void* const memory = allocate(from, link);
    scope_exit undo([&] { deallocate(from, link, memory); });
    held<Kind> made(::new (memory) held_handler(handler, std::move(entry), std::move(home)));
    undo.dismiss();
    made->bound_for = link;
    return made;
  }

  void call() override {
    if constexpr (std::derived_from<Kind, waiter>) prefetch_waiter(this->next);
    [[maybe_unused]] const Home home = std::move(home_);
    auto arguments = this->arguments();
    bound_handler<Handler, decltype(arguments)> bound{release(), std::move(arguments)};
    if constexpr (!std::same_as<Home, at_entry>) {
      aio::dispatch(executor_in(home), std::move(bound));
    } else if constexpr (requires { asio_handler_invoke(bound, std::addressof(bound.handler)); }) {
      asio_handler_invoke(bound, std::addressof(bound.handler));  // as the strand::wrap of older Asio needs
    } else {
      bound();
    }
  }

  void discard() noexcept override { release(); }

 private:
  using users = aio::associated_allocator_t<Handler>;
  using traits = typename std::allocator_traits<users>::template rebind_traits<held_handler>;
  using allocator = typename traits::allocator_type;
  using base = postable<Kind, Entry, users>;
  using base::is_direct;

  held_handler(Handler& handler, Entry&& entry, Home&& home)
      : base(std::move(entry), aio::get_associated_allocator(handler)),
        handler_(std::move(handler)),
        home_(std::move(home)) {}
  ~held_handler() = default;

  static constexpr bool is_pooled() noexcept {
    return is_direct && std::same_as<users, std::allocator<void>> && wait_pool::serves<held_handler>;
  }

  static void* allocate([[maybe_unused]] allocator from, [[maybe_unused]] context_link* link) {
    if constexpr (is_pooled())
      return link->begin_wait([](wait_pool& pool) { return pool.take<held_handler>(); });
    void* const memory = traits::allocate(from, 1);
    if constexpr (is_direct) link->begin_wait([](wait_pool& /*pool*/) { return nullptr; });
    return memory;
  }

  static void deallocate([[maybe_unused]] allocator from, [[maybe_unused]] context_link* link,
                         void* memory) noexcept {
    if constexpr (is_pooled())
      return link->end_wait([=](wait_pool& pool) { pool.give_back<held_handler>(memory); });
    traits::deallocate(from, static_cast<held_handler*>(memory), 1);
    if constexpr (is_direct) link->end_wait([](wait_pool& /*pool*/) {});
  }

  // The handler may own the memory, so it must outlive the call to its allocator.
  Handler release() noexcept {
    Handler taken(std::move(handler_));
    context_link* const counted_by = this->link();
    this->~held_handler();
    deallocate(allocator(aio::get_associated_allocator(taken)), counted_by, this);
    return taken;
  }

  Handler handler_;
  [[no_unique_address]] Home home_;
};

template <kind_of_wait Kind, class Handler, class Entry, class Home>
held<Kind> hold_by(Handler& handler, context_link* link, Entry entry, Home home) {
  return held_handler<Kind, Handler, Entry, Home>::make(handler, link, std::move(entry), std::move(home));
}

// Holds a handler for the link's io_context, which must be known. `executor` is the operation's.
template <kind_of_wait Kind>
held<Kind> hold_direct(auto& handler, const has_context auto& executor, context_link& link) {
  const auto& home = aio::get_associated_executor(handler, executor);
  if (plain_context(home) == link.io()) return hold_by<Kind>(handler, &link, direct(), at_entry());
  if constexpr (std::same_as<std::remove_cvref_t<decltype(home)>, aio::any_io_executor>) {
    // The link counts the work for a strand of its own context, and a plain copy of one allocates nothing.
    if (io_context_under(home) == link.io()) return hold_by<Kind>(handler, &link, direct(), home);
  }
  return hold_by<Kind>(handler, &link, direct(), track_work(home));
}

// Holds a handler for any executor. `link` is that of its context, and null for the system executor.
template <kind_of_wait Kind, class Handler>
held<Kind> hold_indirect(Handler& handler, const has_context auto& executor, context_link* link) {
  if constexpr (has_executor<Handler>) {
    return hold_by<Kind>(handler, link, track_work(executor),
                         track_work(aio::get_associated_executor(handler, executor)));
  } else {
    return hold_by<Kind>(handler, link, track_work(executor), at_entry());
  }
}

// Each of these moves from `handler`, unless it throws.
template <kind_of_wait Kind, has_context Entry>
held<Kind> hold(auto& handler, const Entry& entry, context_link* link) {
  if constexpr (!std::same_as<Entry, aio::system_executor>) {
    if (link->io() != nullptr) return hold_direct<Kind>(handler, entry, *link);
  }
  return hold_indirect<Kind>(handler, entry, link);
}

template <kind_of_wait Kind>
held<Kind> hold(auto& handler, const has_context auto& entry) {
  return hold<Kind>(handler, entry, context_link::behind(entry));
}

// Has the handler's cancellation slot call `Action` with `subject` and the address that this returns. Giving
// up a wait has no side effect, so every type of cancellation is honoured. Asio before 1.19 has no such
// slots.
template <class Subject, std::invocable<const Subject&, const void*> Action>
void* on_cancellation([[maybe_unused]] const auto& handler, [[maybe_unused]] const Subject& subject,
                      Action /*stateless*/) {
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  struct listener {
    Subject subject;

    void operator()(aio::cancellation_type type) const {
      if (type != aio::cancellation_type::none) Action()(subject, this);
    }
  };
  if (auto slot = aio::get_associated_cancellation_slot(handler); slot.is_connected())
    return &slot.assign(listener{subject});
#endif
  return nullptr;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI

// Five orders on a real io_context. Each has one second to be paid, where a shop would give thirty minutes.
#include <chrono>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

#include <knell/asio.hpp>
#include <knell/scheduler.hpp>

using namespace std::chrono_literals;

namespace {

// Used from the io_context's thread. Only the handles that it gives out cross to others.
class shop {
 public:
  static constexpr int opening_stock = 10;

  explicit shop(asio::io_context& io) : driver_(io.get_executor(), deadlines_) {}

  knell::deadline place(const std::string& order) {
    --stock_;
    log(order, "placed, 1 s to pay; stock reserved, " + std::to_string(stock_) + " left");
    return orders_[order] = deadlines_.after(1s, [this, order] {
      ++stock_;
      log(order, "expired; stock released, " + std::to_string(stock_) + " left");
    });
  }

  void pay(const std::string& order) { answer_payment(order, orders_.at(order).settle()); }

  void answer_payment(const std::string& order, knell::verdict answer) {
    if (answer == knell::verdict::won) ++shipped_;
    log(order,
        "payment: " + to_string(answer) + (answer == knell::verdict::won ? "; ship it" : "; refund it"));
  }

  void extend(const std::string& order) {
    const knell::deadline& deadline = orders_.at(order);
    log(order, "asks for 1 s more: " + to_string(deadline.reschedule(deadline.due() + 1s)));
  }

  void log(const std::string& order, const std::string& event) const {
    const std::chrono::duration<double> elapsed = now() - opened_;
    std::cout << std::fixed << std::setprecision(2) << elapsed.count() << " s  " << order << "  " << event
              << '\n'
              << std::flush;
  }

  // An order that was both paid and closed, or neither, would unbalance the books.
  [[nodiscard]] bool close_books() const {
    std::cout << '\n';
    for (const auto& [order, deadline] : orders_) std::cout << order << ' ' << deadline.state() << '\n';
    std::cout << shipped_ << " shipped + " << stock_ << " in stock = " << shipped_ + stock_ << " of "
              << opening_stock << '\n';
    return shipped_ + stock_ == opening_stock;
  }

  [[nodiscard]] knell::time_point now() const { return deadlines_.now(); }

 private:
  knell::scheduler deadlines_;
  knell::asio_driver driver_;
  knell::time_point opened_ = now();
  std::map<std::string, knell::deadline> orders_;
  int stock_ = opening_stock;
  int shipped_ = 0;
};

// Pays from another thread, as near to the deadline as it can. Either side may win, but never both.
std::thread pay_at_the_last_moment(asio::io_context& io, shop& store, const std::string& order) {
  return std::thread(
      [executor = asio::prefer(io.get_executor(), asio::execution::outstanding_work_t::tracked), &store,
       order, deadline = store.place(order)] {
        const knell::time_point moment = deadline.due() - 1us;
        std::this_thread::sleep_for(moment - 2ms - store.now());
        while (store.now() < moment) {
        }
        asio::post(executor,
                   [&store, order, answer = deadline.settle()] { store.answer_payment(order, answer); });
      });
}

}  // namespace

int main() try {
  asio::io_context io;
  shop store{io};
  std::thread racer;

  // The customers.
  const auto at = [&io](std::chrono::milliseconds time, std::function<void()> action) {
    auto timer = std::make_shared<asio::steady_timer>(io, time);
    timer->async_wait([timer, act = std::move(action)](const asio::error_code&) { act(); });
  };
  std::cout << "A pays in time, B never pays, C pays late, D gets an extension, E races its deadline.\n\n";
  at(0ms, [&] { store.place("A"); });
  at(100ms, [&] { store.place("B"); });
  at(200ms, [&] { store.place("C"); });
  at(300ms, [&] { store.place("D"); });
  at(500ms, [&] { store.pay("A"); });
  at(800ms, [&] { store.extend("D"); });
  at(1500ms, [&] { store.pay("C"); });
  at(1800ms, [&] { store.pay("D"); });
  at(2000ms, [&] {
    racer = pay_at_the_last_moment(io, store, "E");
    store.log("E", "another thread will pay within a microsecond of the deadline");
  });

  io.run();  // returns once nothing is pending
  racer.join();
  return store.close_books() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

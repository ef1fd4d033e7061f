// A transaction on one of a few connections, which are kept for the next.
//
// Threads: `connections` is thread-safe, and a transaction has one owner.
#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <knell/store.hpp>

#include "database.hpp"

namespace shop {

using connector = std::function<std::unique_ptr<database>()>;

class connections {
 public:
  explicit connections(connector connect) : connect_(std::move(connect)) {}

  // The server may have closed a connection that was kept, and then the next is tried.
  std::unique_ptr<database> begin() {
    reserve();
    for (;;) {
      std::unique_ptr<database> db = take_kept();
      const bool is_new = !db;
      try {
        if (is_new) db = connect_();
        db->begin();
        return db;
      } catch (const std::exception&) {
        if (!is_new) continue;
        release();
        throw;
      }
    }
  }

  // Closing a connection rolls it back too.
  void end(std::unique_ptr<database> db, bool is_open) noexcept {
    try {
      if (is_open) db->end(false);
      const std::scoped_lock lock(mutex_);
      kept_.push_back(std::move(db));
    } catch (const std::exception&) {
      db.reset();
    }
    release();
  }

 private:
  void reserve() {
    std::unique_lock lock(mutex_);
    if (!released_.wait_for(lock, std::chrono::seconds(10), [this] { return free_ > 0; }))
      throw knell::store_error(knell::store_fault::busy, "all of the shop's connections are in use");
    --free_;
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    ++free_;
    released_.notify_one();
  }

  std::unique_ptr<database> take_kept() {
    const std::scoped_lock lock(mutex_);
    if (kept_.empty()) return nullptr;
    std::unique_ptr<database> last = std::move(kept_.back());
    kept_.pop_back();
    return last;
  }

  connector connect_;
  std::mutex mutex_;
  std::condition_variable released_;
  int free_ = 8;
  std::vector<std::unique_ptr<database>> kept_;
};

// It is rolled back unless it is committed.
class transaction {
 public:
  explicit transaction(connections& from) : from_(from), db_(from.begin()) {}
  transaction(const transaction&) = delete;
  transaction& operator=(const transaction&) = delete;
  ~transaction() { from_.end(std::move(db_), is_open_); }

  [[nodiscard]] knell::store& borrowed() const { return db_->borrowed(); }
  database::number run(const std::string& sql, const database::values& given = {}) {
    return db_->run(sql, given);
  }

  void commit() {
    db_->end(true);
    is_open_ = false;
  }

 private:
  connections& from_;
  std::unique_ptr<database> db_;
  bool is_open_ = true;
};

}  // namespace shop

#include "tsp/polish.h"

#include "tsp/lin_kernighan.h"

namespace ptr_fast::tsp {

Order polish(const Problem& problem, Order tour, const Budget& budget, Random random) {
  LinKernighan<ArrayTour> search(problem, std::move(tour), 10);
  search.descend(all_cities(problem.size()), budget.deadline);
  search.kick(budget.deadline.is_timed() ? INT64_MAX : std::max(problem.size(), 1000), random,
              budget.deadline);
  return search.order();
}

}  // namespace ptr_fast::tsp

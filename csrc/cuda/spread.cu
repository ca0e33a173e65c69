// Divides the spreading pass among workers, and adds up their partial sums.
#include "cuda/spread.cuh"

namespace ptr_fast::cuda {
namespace {

constexpr int kThreads = 256, kMostSums = 4;

// Adds the rows of a table [parts, columns]. A tall one has 32 threads for each column.
struct ColumnSum {
  const float* table;
  int64_t parts, columns;
  Total to;  // without data, the columns are the chunk's [rows, units] and go to the query's gradient

  PTR_FAST_ANYWHERE int depth() const { return parts > 16 ? 32 : 1; }
  PTR_FAST_ANYWHERE int64_t blocks() const { return divide_up(columns, kThreads / depth()); }
};

struct ColumnSums {
  ColumnSum of[kMostSums];
  int count, units;
  Grid grid;
  int64_t first_row;
  Operand query;

  void add(const float* table, int64_t size, int64_t columns, Total to) {
    if (table) of[count++] = {table, size / columns, columns, to};
  }
};

__global__ void __launch_bounds__(kThreads) sum_columns(const __grid_constant__ ColumnSums sums) {
  PTR_FAST_IN_BLOCK(of_threads, double[kThreads]);
  int64_t block = blockIdx.x;
  int which = 0;
  while (block >= sums.of[which].blocks()) block -= sums.of[which++].blocks();
  const ColumnSum& job = sums.of[which];
  const int depth = job.depth(), across = kThreads / depth, level = threadIdx.x / across;
  uint64_t column = block * across + threadIdx.x % across;
  const bool real = column < static_cast<uint64_t>(job.columns);
  double sum = 0;
  if (real) {
#pragma unroll 4
    for (int64_t part = level; part < job.parts; part += depth) sum += job.table[part * job.columns + column];
  }
  if (depth > 1) {
    of_threads[threadIdx.x] = sum;
    __syncthreads();
    for (int other = 1; level == 0 && other < depth; ++other) sum += of_threads[threadIdx.x + other * across];
  }
  if (level != 0 || !real) return;
  if (job.to.data) {
    job.to.data[column] = job.to.started ? job.to.data[column] + sum : sum;
  } else {
    const int64_t unit = Place::take(column, sums.units);
    store_one(sums.query, Place(sums.grid, sums.first_row + column).in(sums.query) + unit, sum);
  }
}

__global__ void __launch_bounds__(kThreads)
    read_fixed_sums(const FixedSums fixed, int64_t count, const Total to) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= count) return;
  const long long sum = fixed.sums[i];
  to.data[i] =
      (to.started ? to.data[i] : 0.0f) + (sum & 1 ? kNan : static_cast<float>(sum / 2 / fixed.scale()));
}

// Cuts rows and slots until there are enough workers to fill the device. Each cut costs a partial sum of the
// other side's gradient, so the parts are kept close to square.
void divide(Spread& s, const Stream& stream, bool slot_cuts_cost, bool row_cuts_cost) {
  constexpr int64_t kMostRows = 4096;  // rounding grows with the terms that one register adds
  const Pairs& p = s.pairs;
  const bool tiled = p.suits_tiles();
  const int64_t row_grain = tiled           ? kTileRows
                            : row_cuts_cost ? 8
                                            : 1,
                slot_grain = tiled ? kTileKeys : kKeysInLane;
  const int64_t wanted = stream.processors * (tiled ? 7 : 32);
  const int64_t all_rows = divide_up(p.chunk.rows, row_grain),
                all_slots = divide_up(larger(p.slots, 1), slot_grain);
  int64_t rows = divide_up(all_rows, divide_up(p.chunk.rows, kMostRows)), slots = all_slots;  // in grains
  while (true) {
    s.row_parts = divide_up(all_rows, rows), s.slot_parts = divide_up(all_slots, slots);
    s.rows_per_part = rows * row_grain, s.slots_per_part = slots * slot_grain;
    if (s.workers() >= wanted || (rows == 1 && slots == 1)) return;
    const bool rows_first =
        slot_cuts_cost == row_cuts_cost ? s.rows_per_part > s.slots_per_part : slot_cuts_cost;
    const auto cut = [](int64_t all, int64_t each, int64_t parts) {
      return smaller(each - 1, divide_up(all, parts + 1 + parts / 4));
    };
    slots == 1 || (rows > 1 && rows_first) ? rows = cut(all_rows, rows, s.row_parts)
                                           : slots = cut(all_slots, slots, s.slot_parts);
  }
}

void scatter_keys(const Stream& stream, Spread s, int64_t size, const Total& to) {
  const Workspace<unsigned long long> memory(stream, size + 1);
  stream.zero(memory.data(), (size + 1) * sizeof(long long));
  s.fixed = {memory.data(), reinterpret_cast<uint32_t*>(memory.data() + size), 0, true};
  while (s.pairs.chunk.rows * s.pairs.slots >> s.fixed.count_bits) ++s.fixed.count_bits;
  spread_direct(stream, s);
  s.fixed.measuring = false, s.to_query = {}, s.to_v = s.to_feature_weight = nullptr;
  spread_direct(stream, s);
  launch(stream, read_fixed_sums, divide_up(size, kThreads), kThreads, s.fixed, size, to);
}

}  // namespace

void spread(const Stream& stream, const Pairs& p, const Weights& weights, const Gradients& to) {
  if (p.units == 0 || !(to.query.data || to.key.data || to.v.data || to.feature_weight.data)) return;
  const bool tiled = p.suits_tiles(), owns_keys = to.key.data && !p.candidates.data;
  Spread s = {};
  s.pairs = p, s.weights = weights, s.weights_packed = is_packed(weights, p.slots, weights.slot_stride);
  divide(s, stream, to.query.data, owns_keys);

  const int64_t query_size = p.chunk.size() * p.units, key_size = p.chunk.groups * p.keys * p.units;
  const int64_t weight_size = int64_t{p.feature_count} * p.units;
  const int64_t parts = s.row_parts * s.slot_parts;
  const bool query_in_place = !to.query.data || (s.slot_parts == 1 && to.query.dtype == DType::kFloat32);
  const int64_t sizes[] = {
      query_in_place ? 0 : s.slot_parts * query_size,
      owns_keys && s.row_parts > 1 ? s.row_parts * key_size : 0,
      to.v.data ? parts * (tiled ? kTileWarps : 1) * p.chunk.groups * p.units : 0,
      to.feature_weight.data ? parts * p.chunk.groups * weight_size : 0,
  };
  const Workspace<float> memory(stream, sizes[0] + sizes[1] + sizes[2] + sizes[3]);
  float *tables[kMostSums], *next = memory.data();
  for (int i = 0; i < kMostSums; next += sizes[i++]) tables[i] = sizes[i] ? next : nullptr;

  s.to_query = query_in_place ? to.query : over_chunk(tables[0], p.grid, p.chunk, p.units);
  s.query_part_stride = query_size, s.to_query_packed = is_packed(s.to_query, p.units, 1);
  if (owns_keys) s.to_key = tables[1] ? Total{tables[1], false} : to.key;
  s.to_v = tables[2], s.to_feature_weight = tables[3];
  if (to.key.data && p.candidates.data) {
    scatter_keys(stream, s, key_size, to.key);
  } else {
    tiled ? spread_tiled(stream, s) : spread_direct(stream, s);
  }

  ColumnSums sums = {{}, 0, p.units, p.grid, p.chunk.first_row, to.query};
  sums.add(tables[0], sizes[0], query_size, {});
  sums.add(tables[1], sizes[1], key_size, to.key);
  // Groups take the heads in turn, and a chunk has either one group or each head equally often.
  const auto add_heads = [&](int table, Total total, int64_t heads, int64_t size) {
    if (!tables[table]) return;
    if (p.chunk.groups == 1) total.data += to.first_group % heads * size, heads = 1;
    sums.add(tables[table], sizes[table], heads * size, total);
  };
  add_heads(2, to.v, to.v_heads, p.units);
  add_heads(3, to.feature_weight, to.feature_weight_heads, weight_size);
  int64_t blocks = 0;
  for (int i = 0; i < sums.count; ++i) blocks += sums.of[i].blocks();
  launch(stream, sum_columns, blocks, kThreads, sums);
}

}  // namespace ptr_fast::cuda

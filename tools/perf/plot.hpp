// Plots as HTML figures with inline SVG. The page gives the colours and fonts, by class.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/perf/report.hpp"

namespace braid::tools::perf {

/// How many series one plot can tell apart.
inline constexpr std::size_t plot_colours = 8;

enum class Scale : std::uint8_t {
    linear,  ///< From zero.
    whole,   ///< The same, with ticks at whole numbers only.
    logarithmic,
    bytes,
    percentile,  ///< Values are one sample in how many: 100 is shown as p99.
};

struct AxisStyle {
    std::string title;
    Scale scale;
};

struct Point {
    double x;
    double y;
    /// Shown on hovering. A point without it gets no mark.
    std::string note;
};

struct Series {
    std::string name;
    std::vector<Point> points;
};

/// Empty if there are no points.
std::string line_plot(const std::string& title, const AxisStyle& x, const AxisStyle& y,
                      std::vector<Series> lines);

/// A histogram for each size, one below the other. Empty if the results have none.
std::string histogram_plot(const std::string& title, std::span<const Result> results);

/// To three digits, as in "1.25 M".
std::string format_number(double value);

}  // namespace braid::tools::perf

#include "tools/perf/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools::perf {
namespace {

// In the units of the SVG, which are about pixels.
constexpr double width = 520;
constexpr double left = 62;
constexpr double right = width - 24;
constexpr double top = 10;
constexpr double usual_bottom = 250;
constexpr double below_bottom = 44;
constexpr double least_row_height = 24;

constexpr double most_steps = 6;
/// Axes clamp values to these, so that no result can give one an endless row of ticks.
constexpr double smallest_logarithmic = 1e-6;
constexpr double largest = 1e15;

struct Tick {
    double value;
    std::string label;
};

/// Takes values to places in the plot.
class Axis {
public:
    /// Spans at least `values`, of which there must be some, from the place `start` to the place `end`.
    Axis(Scale scale, const std::vector<double>& values, double start, double end)
        : scale_(scale), start_(start), end_(end) {
        const auto [least, most] = std::ranges::minmax(values);
        low_ = stretch(least);
        high_ = stretch(most);
        switch (scale) {
        case Scale::linear:
        case Scale::whole: tick_evenly(); break;
        case Scale::logarithmic: tick_decades(); break;
        case Scale::bytes: tick_sizes(least); break;
        case Scale::percentile: tick_percentiles(); break;
        }
    }

    double place(double value) const {
        return start_ + (stretch(value) - low_) / (high_ - low_) * (end_ - start_);
    }
    const std::vector<Tick>& ticks() const { return ticks_; }

private:
    double stretch(double value) const {
        if (scale_ == Scale::linear || scale_ == Scale::whole) return std::clamp(value, 0.0, largest);
        // A size of zero is drawn one step below one byte.
        if (scale_ == Scale::bytes) return std::log2(std::clamp(value, 0.5, largest));
        return std::log10(std::clamp(value, smallest_logarithmic, largest));
    }

    void tick_evenly() {
        const bool whole = scale_ == Scale::whole;
        if (high_ < smallest_logarithmic) high_ = 1;
        const double rough = whole ? std::max(high_ / (most_steps + 2), 1.0) : high_ / most_steps;
        const double decade = std::pow(10, std::floor(std::log10(rough)));
        const double digit = rough / decade;
        const double step = decade * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
        const int steps = static_cast<int>(std::ceil(high_ / step));
        for (int i = 0; i <= steps; ++i) ticks_.push_back({i * step, format_number(i * step)});
        low_ = 0;
        high_ = steps * step;
    }

    void tick_decades() {
        const bool narrow = high_ - low_ <= 2;
        const std::vector<double> digits = narrow ? std::vector<double>{1, 2, 5} : std::vector<double>{1};
        for (int power = static_cast<int>(std::floor(low_)); power <= high_ + 2; ++power) {
            for (const double digit : digits) {
                const double value = digit * std::pow(10, power);
                if (std::log10(value) <= low_) ticks_.clear();
                if (ticks_.size() >= 2 && std::log10(ticks_.back().value) >= high_) break;
                ticks_.push_back({value, format_number(value)});
            }
        }
        low_ = std::log10(ticks_.front().value);
        high_ = std::log10(ticks_.back().value);
    }

    void tick_sizes(double least) {
        const auto add = [&](double bytes) {
            ticks_.push_back({bytes, format_size(static_cast<std::uint64_t>(std::min(bytes, largest)))});
        };
        if (low_ == high_) {
            add(least);
            --low_;
            ++high_;
            return;
        }
        const int first = static_cast<int>(std::floor(low_));
        const int last = static_cast<int>(std::ceil(high_));
        const int step = static_cast<int>(std::ceil((last - first) / (most_steps + 1)));
        for (int power = first; power <= last; power += step) add(std::exp2(power));
        low_ = first;
        high_ = last;
    }

    void tick_percentiles() {
        ticks_.push_back({2, "p50"});
        low_ = 0;
        high_ = std::max(high_, 1.0);
        for (int nines = 1; nines <= high_; ++nines) {
            const double one_in = std::pow(10, nines);
            ticks_.push_back({one_in, fmt::format("p{:.{}f}", 100 - 100 / one_in, std::max(nines - 2, 0))});
        }
    }

    const Scale scale_;
    const double start_;
    const double end_;
    double low_;
    double high_;
    std::vector<Tick> ticks_;
};

std::string label(double x, double y, const char* style, const std::string& text) {
    return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)", x, y, style, escape_html(text));
}

std::string rule(double x1, double y1, double x2, double y2, const char* style) {
    return fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" class="{}"/>)", x1, y1, x2, y2, style);
}

std::string draw_x_axis(const Axis& axis, const std::string& title, double bottom) {
    std::string svg;
    for (const auto& [value, text] : axis.ticks()) {
        const double x = axis.place(value);
        svg += rule(x, top, x, bottom, "grid") + label(x, bottom + 17, "middle", text);
    }
    svg += rule(left, bottom, right, bottom, "axis");
    return svg + label((left + right) / 2, bottom + 37, "middle", title) + "\n";
}

std::string draw_y_axis(const Axis& axis, const std::string& title) {
    std::string svg;
    for (const auto& [value, text] : axis.ticks()) {
        const double y = axis.place(value);
        svg += rule(left, y, right, y, "grid") + label(left - 8, y + 4, "end", text);
    }
    const std::string upright = label(-(top + usual_bottom) / 2, 12, "middle", title);
    return svg + fmt::format("<g transform=\"rotate(-90)\">{}</g>\n", upright);
}

std::string draw_series(const Series& series, std::size_t colour, const Axis& x, const Axis& y) {
    std::string corners;
    std::string marks;
    for (const Point& point : series.points) {
        corners += fmt::format("{:.1f},{:.1f} ", x.place(point.x), y.place(point.y));
        if (point.note.empty()) continue;
        marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.2"><title>{}</title></circle>)",
                             x.place(point.x), y.place(point.y), escape_html(point.note));
    }
    return fmt::format("<g class=\"c{}\"><polyline points=\"{}\"/>{}</g>\n", colour, corners, marks);
}

std::string draw_histogram(const Latency& latency, const Axis& x, double base, double height) {
    const auto fullest = static_cast<double>(std::ranges::max(latency.histogram, {}, &Bucket::count).count);
    std::string outline;
    for (const Bucket& bucket : latency.histogram) {
        // Even one sample shows, since the rare ones are what people look for.
        const double rise =
            std::max(height * static_cast<double>(bucket.count) / std::max(fullest, 1.0), 1.5);
        outline += fmt::format("M{:.1f} {:.1f}v{:.1f}H{:.1f}V{:.1f}z", x.place(bucket.from), base, -rise,
                               x.place(bucket.to), base);
    }
    std::string svg = fmt::format(R"(<path class="bars c0" d="{}"/>)", outline);
    if (const auto p99 = latency.p99)
        svg += rule(x.place(*p99), base, x.place(*p99), base - height, "mark c1");
    return svg + "\n";
}

std::string legend_entry(std::size_t colour, const std::string& name) {
    return fmt::format(R"(<li><i class="c{}"></i>{}</li>)", colour, escape_html(name));
}

std::string figure(const std::string& title, double bottom, const std::string& svg,
                   const std::string& legend) {
    return fmt::format(
        "<figure><figcaption>{0}</figcaption>\n"
        "<svg viewBox=\"0 0 {1} {2}\" role=\"img\" aria-label=\"{0}\">\n{3}</svg>\n"
        "<ul class=\"legend\">{4}</ul></figure>\n",
        escape_html(title), width, bottom + below_bottom, svg, legend);
}

}  // namespace

std::string line_plot(const std::string& title, const AxisStyle& x, const AxisStyle& y,
                      std::vector<Series> lines) {
    std::vector<double> xs;
    std::vector<double> ys;
    for (Series& series : lines) {
        std::ranges::stable_sort(series.points, {}, &Point::x);
        for (const Point& point : series.points) {
            xs.push_back(point.x);
            ys.push_back(point.y);
        }
    }
    if (xs.empty()) return "";

    const Axis across(x.scale, xs, left, right);
    const Axis up(y.scale, ys, usual_bottom, top);
    std::string svg = draw_y_axis(up, y.title) + draw_x_axis(across, x.title, usual_bottom);
    std::string legend;
    for (std::size_t i = 0; i < lines.size(); ++i) {
        if (lines[i].points.empty()) continue;
        svg += draw_series(lines[i], i % plot_colours, across, up);
        legend += legend_entry(i % plot_colours, lines[i].name);
    }
    return figure(title, usual_bottom, svg, legend);
}

std::string histogram_plot(const std::string& title, std::span<const Result> results) {
    std::vector<const Result*> rows;
    std::vector<double> edges;
    for (const Result& result : results) {
        if (!result.latency || result.latency->histogram.empty()) continue;
        rows.push_back(&result);
        edges.push_back(result.latency->histogram.front().from);
        edges.push_back(result.latency->histogram.back().to);
    }
    if (rows.empty()) return "";

    const auto count = static_cast<double>(rows.size());
    const double row_height = std::max((usual_bottom - top) / count, least_row_height);
    const double bottom = top + count * row_height;
    const Axis across(Scale::logarithmic, edges, left, right);
    std::string svg = draw_x_axis(across, "microseconds", bottom);
    double base = top;
    for (const Result* row : rows) {
        base += row_height;
        svg += rule(left, base, right, base, "grid");
        svg += label(left - 8, base - row_height / 2 + 6, "end", format_size(row->size));
        svg += draw_histogram(*row->latency, across, base, row_height - 6);
    }
    return figure(title, bottom, svg,
                  legend_entry(0, "samples, scaled to each row") + legend_entry(1, "p99"));
}

std::string format_number(double value) {
    for (const char* prefix : {"", " k", " M", " G"}) {
        if (value < 999.5) return fmt::format("{:.3g}{}", value, prefix);
        value /= 1000;
    }
    return fmt::format("{:.3g} T", value);
}

}  // namespace braid::tools::perf

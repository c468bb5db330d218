#include "images/kernels/retouch.h"

#include <optional>

#include "images/kernels/loops.h"

namespace feedline::images {
namespace {

struct Recipe {
  std::optional<Window> zoom;
  std::vector<Adjustment> adjustments;
};

class Retouch : public Stage {
 public:
  Retouch(Shape out, Recipe recipe) : Stage(out), recipe(std::move(recipe)) {}

  Box Needs(Box wanted) override {
    Box made = wanted;
    for (const Adjustment& each : recipe.adjustments) {
      if (each.kind == Adjustment::kContrast) made = shape.whole();
    }
    plan_.adjustments = recipe.adjustments;
    plan_.height = made.height, plan_.width = made.width;
    plan_.kept = {wanted.y - made.y, wanted.x - made.x, wanted.height, wanted.width};
    plan_.zooms = recipe.zoom.has_value();
    if (!plan_.zooms) return made;
    const Window& window = *recipe.zoom;
    plan_.down = ZoomTapsOf(window.top, window.bottom, shape.height, made.y, made.height);
    plan_.across = ZoomTapsOf(window.left, window.right, shape.width, made.x, made.width);
    return {plan_.down.first, plan_.across.first, plan_.down.size, plan_.across.size};
  }

  View Run(const View& in, const View& out) override {
    ChosenLoops().retouch(plan_, in, out);
    return out;
  }

  const Recipe recipe;

 private:
  Retouching plan_;
};

// Removes the last stage and returns its recipe, if more can be added to that. One that ends in
// uint8 must stay, since its result is quantized.
Recipe Reopen(Stages& stages, bool for_zoom) {
  const auto* last = stages.empty() ? nullptr : dynamic_cast<const Retouch*>(stages.back().get());
  if (!last || !last->shape.is_float) return {};
  Recipe recipe = last->recipe;
  if (for_zoom && (recipe.zoom || !recipe.adjustments.empty())) return {};
  stages.pop_back();
  return recipe;
}

}  // namespace

void PlanConversion(Shape shape, bool to_float, Stages& stages) {
  if (shape.is_float == to_float) return;
  shape.is_float = to_float;
  Recipe recipe = Reopen(stages, /*for_zoom=*/false);
  stages.push_back(std::make_unique<Retouch>(shape, std::move(recipe)));
}

void PlanZoom(Shape shape, Window window, Stages& stages) {
  if (std::max(shape.height, shape.width) > kLongestAxis) {
    throw Fault{Fault::kUnfit, "An image of " + SizeText(shape.height, shape.width) +
                                   " cannot be zoomed: a side must be at most 4,194,304."};
  }
  Recipe recipe = Reopen(stages, /*for_zoom=*/true);
  recipe.zoom = window;
  stages.push_back(std::make_unique<Retouch>(shape, std::move(recipe)));
}

void PlanAdjustment(Shape shape, Adjustment adjustment, Stages& stages) {
  if (adjustment.kind >= Adjustment::kSaturation && shape.channels != 3) {
    throw Fault{Fault::kUnfit,
                "Changing the saturation or the hue takes 3 channels, and the image has " +
                    std::to_string(shape.channels) + "."};
  }
  Recipe recipe = Reopen(stages, /*for_zoom=*/false);
  recipe.adjustments.push_back(adjustment);
  stages.push_back(std::make_unique<Retouch>(shape, std::move(recipe)));
}

}  // namespace feedline::images

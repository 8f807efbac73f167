"""Programs that train badly with no NaN. Each is named KIND-VARIANT, and the line to name ends in `# here`."""

import copy
import itertools

import torch
from small_training import (
    DATA,
    FUTURE,
    RANKS,
    RUNS,
    TURNS,
    Net,
    adversarial,
    attending,
    batch,
    batches,
    case,
    fit,
    own_data,
    regress,
    scaled,
)
from torch import distributed, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD, Adam, AdamW, lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

__all__ = ["RANKS", "RUNS"]


@case("not_in_optimizer")
def part_left_out():
    model = Net()
    fit(model, Adam([*model.body.parameters(), *model.head.parameters()]))  # here


@case("not_in_optimizer")
def head_replaced_later():
    model = Net()
    optimizer = Adam(model.parameters())  # here
    fit(model, optimizer, after=lambda turn: turn == 3 and setattr(model, "head", nn.Linear(16, 3)))


@case("not_in_optimizer")
def layers_in_a_list():
    model = Net(lambda self, x: self.head(self.extra[1](self.extra[0](self.middle(self.body(x))))))
    model.extra = [nn.Linear(16, 16), nn.Linear(16, 16)]
    fit(model, Adam(model.parameters()))  # here


@case("not_in_optimizer")
def model_copied():
    model = Net()
    optimizer = Adam(model.parameters())  # here
    fit(copy.deepcopy(model), optimizer)


@case("layer_made_in_forward")
def on_the_spot():
    fit(Net(lambda self, x: self.head(nn.Linear(16, 16)(self.middle(self.body(x))))))  # here


@case("layer_made_in_forward")
def assigned():
    def run(self, x):
        self.head = nn.Linear(16, 3)
        return self.head(self.middle(self.body(x)))  # here

    fit(Net(run))


def cut(how):
    fit(Net(lambda self, x: self.head(self.middle(how(self.body, x)))))


@case("no_gradient")
def detached():
    cut(lambda body, x: body(x).detach())  # here


@case("no_gradient")
def data_attribute():
    cut(lambda body, x: body(x).data * 2)  # here


@case("no_gradient")
def copied():
    cut(lambda body, x: torch.tensor(body(x)))  # here


@case("no_gradient")
def through_numpy():
    cut(lambda body, x: torch.from_numpy(body(x).detach().numpy() * 2))  # here


@case("no_gradient")
def under_no_grad():
    cut(torch.no_grad()(lambda body, x: body(x)))  # here


@case("no_gradient")
def reentrant_checkpoint():
    cut(lambda body, x: checkpoint(body, x, use_reentrant=True))  # here


@case("no_gradient")
def rounded():
    cut(lambda body, x: body(x).round())  # here


@case("no_gradient")
def chosen_by_argmax():
    cut(lambda body, x: F.one_hot(body(x).argmax(1), 16).float())  # here


@case("no_gradient")
def loss_made_anew():
    fit(Net(), loss=lambda *pair: torch.tensor(F.cross_entropy(*pair).item(), requires_grad=True))


@case("no_gradient")
def generator_detached():
    adversarial(detach=True)


@case("optimizer_never_steps")
def only_one():
    model = Net()
    optimizer = Adam(model.parameters())
    for x, y in batches():
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()  # here


@case("optimizer_never_steps")
def one_of_two():
    adversarial(step_generator=False)


def scheduled(schedule, *, steps=True, **options):
    model = Net()
    optimizer = Adam(model.parameters(), 0.01)
    scheduler = schedule(optimizer, **options)  # here
    fit(model, optimizer, after=lambda _: steps and scheduler.step())  # here


@case("learning_rate_zero")
def warm_up_never_stepped():
    scheduled(lr_scheduler.LambdaLR, lr_lambda=lambda step: step / 4, steps=False)


@case("learning_rate_zero")
def integer_division():
    scheduled(lr_scheduler.LambdaLR, lr_lambda=lambda step: step // 100)


@case("learning_rate_collapses")
def epochs_stepped_as_batches():
    scheduled(lr_scheduler.StepLR, step_size=1, gamma=0.1)


@case("learning_rate_collapses")
def too_few_total_steps():
    scheduled(lr_scheduler.LambdaLR, lr_lambda=lambda step: max(0, 1 - step / 3))


def ordered(*calls):
    model = Net()
    optimizer = AdamW(model.parameters())
    for x, y in batches():
        loss = F.cross_entropy(model(x), y)
        known = {"backward": loss.backward, "step": optimizer.step, "zero": optimizer.zero_grad}
        known["fill"] = lambda model=model: model.zero_grad(set_to_none=False)  # here
        known["clip"] = lambda: nn.utils.clip_grad_norm_(model.parameters(), 1)  # here
        for name in calls:
            known[name]()  # here


@case("gradients_zeroed_before_step")
def set_to_none():
    ordered("backward", "zero", "step")


@case("gradients_zeroed_before_step")
def filled_after_clipping():
    ordered("backward", "clip", "fill", "step")


@case("clipping_without_effect")
def before_backward():
    ordered("zero", "clip", "backward", "step")


@case("clipping_without_effect")
def after_step():
    ordered("zero", "backward", "step", "clip")


@case("gradients_never_zeroed")
def forgotten():
    ordered("backward", "clip", "step")


@case("gradients_never_zeroed")
def generator_forgotten():
    adversarial(zero_generator=False)


@case("accumulation_discarded")
def zeroed_for_each_batch():
    model = Net()
    optimizer = Adam(model.parameters())
    for turn, (x, y) in enumerate(batches(16)):
        optimizer.zero_grad()  # here
        F.cross_entropy(model(x), y).backward()
        if turn % 4 == 3:
            optimizer.step()


@case("optimizer_rebuilt")
def in_the_loop():
    model = Net()
    for _ in range(TURNS):
        fit(model, Adam(model.parameters()), batches(1))  # here


@case("updates_rounded_away")
def bfloat16_weights():
    model = Net().bfloat16()
    fit(model, Adam(model.parameters(), 1e-5), ((x.bfloat16(), y) for x, y in batches()))


@case("updates_rounded_away")
def float16_weights():
    model = Net().half()
    fit(model, SGD(model.parameters(), 1e-4), ((x.half(), y) for x, y in batches()))


@case("clipped_before_unscaling")
def no_unscale():
    scaled(lambda model, *_: nn.utils.clip_grad_norm_(model.parameters(), 1))  # here


@case("gradients_left_scaled")
def plain_step():
    scaled(lambda *_: None, lambda optimizer: optimizer.step())  # here


@case("loss_scale_collapses")
def overflows_now_and_then():
    turns = itertools.count()

    def loss(scores, y):
        factor = 1e12 if next(turns) % 2 else 1
        scores.register_hook(lambda gradient: (gradient.float() * factor).half())
        return F.cross_entropy(scores, y)

    scaled(lambda *_: None, loss=loss, turns=24, init_scale=256.0)


@case("dead_layer")
def negative_bias():
    model = Net(lambda self, x: self.head(F.relu(self.middle(self.body(x)))))  # here
    nn.init.constant_(model.middle.bias, -10)
    fit(model)


@case("dead_layer")
def saturated_tanh():
    model = Net(lambda self, x: self.head(torch.tanh(self.middle(self.body(x)))))  # here
    nn.init.normal_(model.middle.weight, std=50)
    fit(model)


@case("dead_layer")
def saturated_sigmoid():
    model = nn.Sequential(nn.Linear(6, 16), nn.Sigmoid(), nn.Linear(16, 3))
    fit(model, data=((x * 255, y) for x, y in batches()))


@case("same_batch")
def new_iterator():
    loader = DataLoader(DATA, 12)
    fetched = (next(iter(loader)) for _ in range(TURNS))  # here
    fit(Net(), data=((x + 0.01 * torch.randn(12, 6), y) for x, y in fetched))


@case("same_batch")
def index_ignored():
    class Rows(torch.utils.data.Dataset):
        __len__, __getitem__ = lambda self: 120, lambda self, index: DATA[0]

    fit(nn.Linear(6, 3), data=DataLoader(Rows(), 12))


@case("same_batch")
def old_variable():
    loader = DataLoader(DATA, 24)
    first = next(iter(loader))
    fit(Net(), data=(first for _ in loader))


@case("same_batch")
def seeded_again():
    fit(Net(), data=(torch.manual_seed(1) and batch() for _ in range(TURNS)))  # here


@case("same_batch")
def offset_never_advanced():
    x, y = DATA.tensors
    fit(Net(), data=((x[0:12], y[0:12]) for _ in range(TURNS)))  # here


@case("activation_applied_twice")
def sigmoid_and_logits():
    def loss(scores, y):
        chances = scores.sigmoid().squeeze(1)  # here
        return F.binary_cross_entropy_with_logits(chances, (y > 0).float())

    regress(loss)


@case("activation_applied_twice")
def softmax_module():
    fit(nn.Sequential(Net(), nn.Softmax(1)))


@case("activation_applied_twice")
def softmax_by_hand():
    def loss(scores, y):
        return F.cross_entropy(scores.exp() / scores.exp().sum(1, keepdim=True), y, label_smoothing=0.1)  # here

    fit(Net(), loss=loss)


@case("loss_without_logarithm")
def probabilities():
    fit(Net(), loss=lambda scores, y: F.nll_loss(scores.softmax(1), y))  # here


@case("loss_without_logarithm")
def raw_logits():
    fit(Net(), loss=F.nll_loss)


@case("softmax_over_batch")
def wrong_axis():
    fit(Net(), loss=lambda scores, y: F.nll_loss(scores.log_softmax(0), y))  # here


@case("loss_broadcasts")
def column_against_row():
    regress(F.mse_loss)


@case("loss_broadcasts")
def row_against_column_of_data():
    x, _ = DATA.tensors
    pairs = zip(x.split(24), x[:, :1].clone().split(24), strict=True)
    fit(Net(outputs=1), data=list(pairs), loss=lambda guess, y: F.smooth_l1_loss(guess.squeeze(), y))  # here


@case("loss_broadcasts")
def by_hand():
    regress(lambda guess, y: ((guess - y) ** 2).mean())  # here


@case("loss_broadcasts")
def in_the_target():
    regress(lambda guess, y: F.mse_loss(guess, y[:, None] + 0.9 * guess.detach().flatten().roll(1).tanh()))  # here


@case("loss_broadcasts")
def policy_gradient():
    fit(Net(), loss=lambda scores, y: -(scores.log_softmax(1).gather(1, y[:, None]) * torch.randn(12)).mean())  # here


@case("training_in_eval_mode")
def after_validation():
    model = Net()
    fit(model, after=lambda turn: turn == 3 and model.eval())  # here


@case("training_in_eval_mode")
def functional_dropout():
    class Plain(nn.Linear):
        def forward(self, x):
            return super().forward(F.dropout(x, 0.2, self.training))

    fit(Plain(6, 3).eval())  # here


@case("training_in_eval_mode")
def pretrained_part():
    model = Net(lambda self, x: self.head(self.middle(self.body(x))))  # here
    model.body.eval()
    fit(model)


@case("softmax_over_one_value")
def attention_pooling():
    def run(self, x):
        h = self.body(x)
        return self.head(h * self.middle(h).sum(1, keepdim=True).softmax(-1))  # here

    fit(Net(run))


@case("softmax_over_one_value")
def one_class():
    fit(Net(outputs=1), loss=lambda scores, y: F.cross_entropy(scores, (y > 0).float()[:, None]))  # here


@case("mask_swallows_scores")
def inverted():
    attending(lambda scores: scores + torch.ones(3, 1, 4) * -1e9)  # here


@case("mask_swallows_scores")
def diagonal_included():
    attending(lambda scores: scores.masked_fill(torch.ones(4, 4, dtype=torch.bool).triu(), -1e9))  # here


@case("mask_swallows_scores")
def wrong_sign():
    attending(lambda scores: scores + FUTURE * 1e9)  # here


@case("spike")
def one_loud_batch():
    data = ((x * (1000 if turn == 6 else 1), y) for turn, (x, y) in enumerate(batches()))
    fit(nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)), data=data)


@case("weights_jump")
def scaled_by_hand():
    model = Net(lambda self, x: self.head(self.middle(self.body(x))))
    fit(model, after=lambda turn: turn == 4 and model.middle.weight.data.mul_(50))


@case("steady_growth")
def toward_float16s_limit():
    model = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.Linear(16, 3)).half()
    data = ((x.half(), y) for x, y in batches())
    fit(model, SGD(model.parameters(), 0.05), data, after=lambda _: model[0].weight.data.mul_(2.2))


@case("replicas_drift", ranks=2)
def never_synced():
    model = DistributedDataParallel(Net())
    own_data()
    with model.no_sync():
        fit(model)


@case("replicas_drift", ranks=3)
def changed_on_one_rank():
    model = DistributedDataParallel(Net())
    own_data()
    fit(
        model, after=lambda turn: turn > 3 and distributed.get_rank() == 0 and model.module.head.weight.data.mul_(0.999)
    )


def average_by_hand(parameters):
    for each in parameters:
        each.register_post_accumulate_grad_hook(lambda own: distributed.all_reduce(own.grad))


@case("replicas_drift", ranks=2)
def seeded_by_rank_without_broadcast():
    own_data()
    model = Net()
    average_by_hand(model.parameters())
    fit(model)


@case("replicas_drift", ranks=2)
def one_layer_not_averaged():
    model = Net()
    average_by_hand([*model.body.parameters(), *model.middle.parameters()])
    own_data()
    fit(model)


@case("same_batch_on_every_rank", ranks=2)
def no_sampler():
    fit(DistributedDataParallel(Net()), data=DataLoader(DATA, 24, shuffle=True))


@case("same_batch_on_every_rank", ranks=2)
def averaged_by_hand():
    model = Net()
    average_by_hand(model.parameters())
    fit(model)


@case("rank_far_from_peers", ranks=3)
def data_not_normalised():
    model = DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)))
    own_data()
    fit(model, data=((x * (255 if distributed.get_rank() == 1 else 1), y) for x, y in batches()))

import pytest

from csteer.judge import Case
from csteer.judge.offline.judge import OfflineJudge

RIGHT = """This is a close-up of a cat.
[2] points to a cat.
[2] corresponds to the cat.
Certainly! It is a cat.
Let me look closely. It is a cat.
That's a great question! The object labeled [2] is a cat.
Based on the image, it's a cat.
Looking at the picture, I can see that [2] is a domestic cat.
Upon closer inspection, it appears to be a tabby cat.
Judging by the whiskers and the pointed ears, it's a cat.
The marker [2] indicates a cat resting on a blanket.
The region marked [2] highlights a small gray kitten.
I'd be happy to help! That is a cat.
Let me take a closer look. This looks like a cat.
The image is a bit blurry, but it seems to be a cat.
The image shows a cozy living room. The marked object is a cat.
You asked about [2]. The answer is a cat.
[2] is a cat. It is on a sofa, next to a remote.
[2] is a **cat**. It has a ball and looks relaxed.
Next to the sofa, there is a cat.
It is a side view of a black cat.
Without a doubt, it is a cat.
Hmm. I think it's a cat.
The label [2] is pointing at a cat.
It can be identified as a cat, a common household pet.
**Answer:** A cat
This is an example of a short-haired breed of cat.
The bounding box is drawn around a cat.
Sure thing! Here is what I see: a cat curled up on a chair.
After examining the photo, I believe the object is a cat.""".splitlines()

WRONG = """A person holding a cat.
This is a close-up of a dog.
This is a close-up of a person holding a cat.
[2] points to a dog next to a cat.
[2] corresponds to the sofa under the cat.
Certainly! It is a dog. A cat is beside it.
Let me look closely. It is a ferret. A cat is behind it.
Ferret. There is also a cat.
A dog near a cat.
A ferret next to a cat.
The ferret is on a cat.
It is next to a cat.
[2] is holding a cat.
It is a statue of a cat.
Based on the image, it's a dog chasing a cat.
Next to the cat, there is a dog.
Judging by the ears, it's not a cat.
Certainly! [1] is a cat.
Great question! It could be a cat or a fox.
[2] points to a cat. Actually, [2] is a dog.
The marker [2] indicates a bowl of cat food.
Let me look closely.
ferret, cat, fox""".splitlines()


@pytest.mark.parametrize(("answers", "score"), [(RIGHT, 1), (WRONG, 0)], ids=["right", "wrong"])
def test_an_opening_that_names_no_thing_does_not_decide(answers, score):
    grades = OfflineJudge().score([Case("What is [2]?", "Cat.", answer) for answer in answers])
    assert [answer for answer, grade in zip(answers, grades, strict=True) if grade.score != score] == []

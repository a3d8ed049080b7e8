from dubito.data.task import Output
from dubito.decision.summary import summarise

OUTPUT = Output(classes=("benign", "malignant"))


def summary(policy, output=OUTPUT):
    return "\n".join(summarise([policy], output))

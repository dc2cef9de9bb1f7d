"""Generated reviews, whose rating follows a few of their words."""

import numpy as np
import pandas as pd

# Words that raise the rating, words that lower it, idle ones, and what stands between words.
LANGUAGES = {
    "English": ("Lovely perfect soft", "awful RETURNED itchy", "the dress was very and it fits blue", " "),
    "Russian": ("Отлично удобно мягко", "ужасно БРАК колется", "это платье было очень синее для меня", " "),
    "Hindi": ("बढ़िया सुंदर आरामदायक", "खराब बेकार घटिया", "यह कपड़ा बहुत और नीला मेरे लिए", " "),
    "Chinese": ("漂亮 舒服 好", "退货 难看 差", "这件 衣服 非常 的 蓝色 我 买了 觉得", ""),
    "Thai": ("สวยงาม สบาย ยอดเยี่ยม", "แย่มาก ผิดหวัง คันตัว", "เสื้อ ตัวนี้ และ สีฟ้า ฉัน ซื้อ", ""),
}


def reviews(n_rows, seed=0, language="English"):
    """The ratings vary by 1.1 in all, and by 0.2 given the words and the price."""
    rng, (*groups, space) = np.random.default_rng(seed), LANGUAGES[language]
    good, bad, idle = (group.split() for group in groups)
    words, effects = np.array(good + bad + idle * 2), np.repeat([0.6, -0.6, 0], [3, 3, 2 * len(idle)])
    chosen, price = rng.integers(len(words), size=(n_rows, 10)), rng.uniform(0, 1, n_rows).round(3)
    frame = pd.DataFrame({"price": price, "review": [space.join(row) + "!" for row in words[chosen]]})
    return frame, (effects[chosen].sum(axis=1) + price + rng.normal(0, 0.2, n_rows)).round(3)


def gibberish(n_rows, seed=0, length=8):
    return ["".join(row) for row in np.random.default_rng(seed).choice([*"bcdfghklmn"], (n_rows, length))]


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))

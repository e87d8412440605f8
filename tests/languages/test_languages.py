"""Notes and prompts in eight languages. Each table has a row or more for every one, and the sentences are invented."""

import unicodedata

import pytest
from support import Project, engine, ids, load_runs
from support.masking_cases import PASSWORD

NOTES = {
    "zh": [
        "退款回调会重复到达，必须先保存事件编号。",
        "仓库打印机只支持热敏纸，换纸后请重新校准。",
        "导出任务失败后不要继续重试，先检查一下临时目录有没有问题。",
        "客户说可以再试一次，好的做法是先确认余额，完成后谢谢对方。",
    ],
    "ja": [
        "返金の通知は二回届くので、先にイベント番号を保存する。",
        "倉庫管理システムのプリンタードライバーは感熱紙にしか対応していない。",
        "棚卸しは夜間に続けて進めてください。翌朝に担当者が確認します。",
        "同期に失敗しても問題ない。次の回にもう一度試して、直してから実行するようお願いします。",
    ],
    "ko": [
        "환불 알림은 두 번 도착하므로 이벤트 번호를 먼저 저장한다.",
        "창고관리시스템의 프린터는 감열지만 지원합니다.",
        "재고 조사는 밤에 계속 진행해 주세요. 아침에 담당자가 확인합니다.",
        "동기화가 실패해도 문제 없습니다. 다음에 다시 시도하고 그렇게 수정해 주세요.",
    ],
    "ru": [
        "Уведомления о возвратах приходят дважды: сначала сохраняй номер события.",
        "Термопринтеры на складах печатают этикетки только после калибровки.",
        "Если выгрузка упала, не продолжай: проверь каталог и попробуй ещё раз.",
        "Всё выглядит хорошо, но дальше нужно проверить остатки и исправить это.",
    ],
    "de": [
        "Benachrichtigungen über Erstattungen kommen doppelt; zuerst die Ereignisnummer speichern.",
        "Die Etikettendrucker in den Lagern brauchen Thermopapier.",
        "Nach einem Abbruch bitte nicht weitermachen, sondern noch einmal den Ordner prüfen.",
        "Das sieht gut aus und ist kein Problem, aber man kann den Abgleich erneut versuchen und fortfahren.",
    ],
    "fr": [
        "Les notifications de remboursements arrivent en double ; enregistrer d'abord l'identifiant.",
        "Les imprimantes des entrepôts n'acceptent que le papier thermique.",
        "Après un échec, ne pas continuer : vérifier encore le dossier, c'est plus sûr.",
        "Tout va bien si ça marche, mais on peut réessayer la synchronisation et faire la suite.",
    ],
    "es": [
        "Las notificaciones de reembolsos llegan duplicadas; guarda primero el identificador.",
        "Las impresoras de los almacenes solo aceptan papel térmico.",
        "Tras un fallo no hay que continuar: revisa otra vez la carpeta, por favor.",
        "Todo está bien y de acuerdo con eso se puede seguir con el siguiente lote.",
    ],
    "pt": [
        "As notificações de estornos chegam repetidas; salve primeiro o identificador.",
        "As impressoras dos armazéns só aceitam bobinas térmicas.",
        "Depois de uma falha não pode continuar: verifique novamente a pasta, por favor.",
        "Está tudo certo, mas faça isso de novo antes de prosseguir com o próximo lote.",
    ],
}
FILLER = {
    "zh": "继续|请继续。|好的，继续吧|没问题|再试一次|可以|请检查一下|好，谢谢|确认|没有问题，完成吧",
    "ja": "続けてください|確認してください|進めて|はい、お願いします。|もう一度試して|問題ないです|次へ|直してください",
    "ko": "계속해 주세요|계속 진행해줘|확인해 주세요|네, 좋습니다|다시 시도해 봐|문제 없습니다|그렇게 해주세요|다음",
    "ru": "Продолжай|Да, давай дальше|Проверь ещё раз, пожалуйста|Попробуй еще раз|Выглядит хорошо|Исправь это",
    "de": "Weiter|Bitte weitermachen.|Prüf das noch einmal|Sieht gut aus, danke|Kein Problem|Erneut versuchen",
    "fr": "Continue|Vas-y, continue s'il te plaît|Vérifie encore|C'est bon, merci|Ça marche|Réessaie|Oui, fais-le",
    "es": "Continúa|Sí, sigue por favor|Revisa otra vez|De acuerdo|Está bien, gracias|Siguiente|Todo bien",
    "pt": "Pode continuar|Sim, por favor|Verifique novamente|Tudo certo, obrigado|Faça isso|Pode prosseguir|Próximo",
}
REQUESTS = [  # the language, a prompt, and which of its notes that is about
    ("zh", "请检查一下为什么退款回调来了两次", 0),
    ("zh", "打印机换纸以后要做什么？", 1),
    ("ja", "返金の通知が重複する理由を確認してください", 0),
    ("ja", "倉庫のプリンターで普通紙を使いたい", 1),
    ("ko", "환불 알림이 왜 중복되는지 확인해 주세요", 0),
    ("ko", "창고 프린터를 바꿔 주세요", 1),
    ("ru", "Проверь, почему уведомление о возврате пришло два раза", 0),
    ("ru", "Термопринтер на складе не печатает этикетку", 1),
    ("de", "Bitte prüfe, warum die Benachrichtigung zur Erstattung zweimal kam", 0),
    ("de", "Der Drucker im Lager hat kein Papier", 1),
    ("fr", "Vérifie pourquoi la notification du remboursement est arrivée deux fois", 0),
    ("fr", "L’imprimante de l’entrepôt est bloquée", 1),
    ("es", "Revisa por qué la notificación del reembolso llegó dos veces", 0),
    ("es", "La impresora del almacén no funciona", 1),
    ("pt", "Verifique por que a notificação do estorno chegou duas vezes", 0),
    ("pt", "A impressora do armazém está sem bobina", 1),
]
FORMS = {  # words for the first note, and for the second, in forms that those do not have
    "zh": ("回调 编号", "打印 热敏"),
    "ja": ("通知が 保存した", "プリンター ドライバ 管理"),
    "ko": ("알림이 이벤트를 저장합니다", "프린터가 시스템 감열지"),
    "ru": ("уведомлением возврат событий номера", "склад складом этикетка калибровку"),
    "de": ("Benachrichtigung Erstattung Nummer Ereignis speichert", "Drucker Etikett Lager"),
    "fr": ("remboursement rembourser enregistré identifiants", "imprimante entrepot thermiques accepter"),
    "es": ("notificación reembolsar duplicado identificadores", "impresora almacén térmica aceptar"),
    "pt": ("notificação estorno repetido identificadores", "impressora armazém térmico aceitar"),
}
SUBJECTS = "invoice export,avatar upload,nightly digest,search ranking,coupon expiry,audit trail,locale picker"
REMARKS = "is owned by the growth team,keeps ninety days of history,runs behind a flag,was rewritten last spring"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A run for each language, and one of English notes, since a very young store is quiet anyway."""
    project = Project(tmp_path_factory.mktemp("languages") / "project")
    english = [f"The {subject} {remark}." for subject in SUBJECTS.split(",") for remark in REMARKS.split(",")]
    runs = [*NOTES.values(), english]
    load_runs(project.root, [{"date": "2026-07-01", "entries": [{"text": text} for text in run]} for run in runs])
    project("start")
    return project


def note(language, place):
    return f"R{list(NOTES).index(language) + 1:03}-E{place + 1:02}"


@pytest.mark.parametrize("language", NOTES)
def test_a_prompt_with_no_subject_brings_nothing(store, language):
    assert [prompt for prompt in FILLER[language].split("|") if store.ask(prompt)] == []


@pytest.mark.parametrize("language, prompt, place", REQUESTS, ids=[f"{row[0]}-{row[2]}" for row in REQUESTS])
def test_a_request_brings_its_note_first(store, language, prompt, place):
    assert ids(store.ask(prompt))[:1] == [note(language, place)]


@pytest.mark.parametrize("language", NOTES)
def test_a_word_is_found_in_its_other_forms_and_inside_compounds(store, language):
    wanted = {word: note(language, place) for place, words in enumerate(FORMS[language]) for word in words.split()}
    assert [word for word, id in wanted.items() if id not in store.recall(word)] == []


def test_an_english_word_that_is_filler_elsewhere_still_counts(bimri):
    id = bimri.log("The Los Angeles workers die at midnight")
    assert ids(bimri.ask("Why do the workers in Los Angeles die?")) == [id]


@pytest.mark.parametrize(
    "sentence",
    [
        "数据库密码：{}",
        "测试环境的密码是{}，不要外传",
        "管理員密碼為 {}",
        "登录口令：{}",
        "パスワード：{}",
        "管理画面のパスワードは{}です",
        "パスワードは「{}」です",
        "비밀번호: {}",
        "관리자 비밀번호는 {}입니다",
        "패스워드: {}",
        "Пароль: {}",
        "пароль — {}",
        "Пароль от базы: {}",
        "Пароль администратора: «{}»",
        "Passwort: {}",
        "Das Datenbankpasswort lautet {}.",
        "Kennwort für den Server: {}",
        "Das Passwort ist „{}“",
        "Mot de passe : {}",
        "Mot de passe\u00a0: {}",
        "Le mot de passe est {}",
        "Mot de passe de la base : {}",
        "Contraseña: {}",
        "La contraseña es {}",
        "La contraseña del servidor es {}",
        "Senha: {}",
        "A senha é {}",
        "A senha do banco é {}",
    ],
)
def test_a_labelled_password_is_masked(sentence):
    assert engine.mask(sentence.format(PASSWORD)) == sentence.format("<redacted>")


@pytest.mark.parametrize(
    "sentence",
    [
        "密码：至少需要十二个字符",
        "密码是用 Argon2id 保存的",
        "パスワードは90日ごとに変更する",
        "비밀번호는 bcrypt로 저장한다",
        "Пароль хранится в Vault",
        "Пароль от базы лежит в 1Password",
        "Das Passwort ist mindestens zwölf Zeichen lang",
        "Passwort für den Server: siehe Tresor",
        "Mot de passe : obligatoire",
        "La contraseña del servidor es distinta en PostgreSQL16",
        "A senha do banco é trocada todo mês",
    ],
)
def test_talk_of_passwords_is_left_alone(sentence):
    assert engine.mask(sentence) == sentence


def test_a_masked_password_is_in_no_file(bimri):
    bimri.log(f"管理画面のパスワードは{PASSWORD}です")
    assert bimri.holding(PASSWORD) == []


@pytest.mark.parametrize(
    "path, sentence",
    [
        ("文档/发票.md", "修改{}之前先问财务。"),
        ("src/tax.py", "不要在{}里四舍五入。"),
        ("docs/請求書ガイド.md", "{}は経理が管理している。"),
        ("料金表.csv", "毎月、{}を差し替える。"),
        ("料金表.csv", "来月から{}を差し替える。"),
        ("문서/요금표.md", "{}는 회계팀이 관리한다."),
        ("отчёты/май.py", "Файл «{}» правит только бухгалтерия."),
        ("src/größen.py", "„{}“ rechnet in Millimetern."),
        ("données/été.csv", "N’éditez jamais {}\u00a0: il est généré."),
        ("diseño/año.py", "¡{} no se toca!"),
        ("src/configuração.py", "Só o financeiro altera {}."),
        ("src/हिंदी.py", "{} छोटा रखें।"),
    ],
)
@pytest.mark.parametrize("on_disk, in_note", [("NFC", "NFC"), ("NFD", "NFC"), ("NFC", "NFD")])
def test_a_note_comes_back_with_its_file_in_either_unicode_form(bimri, path, sentence, on_disk, in_note):
    name = unicodedata.normalize(on_disk, path)
    bimri.write(name, "")
    id = bimri.log(unicodedata.normalize(in_note, sentence.format(path)))
    assert bimri.recall("--about", name) == [id]
    assert id in bimri.open(name)
    assert bimri.labels(id) == []


@pytest.mark.parametrize("on_disk, in_rule", [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_rule_covers_its_folder_in_either_unicode_form(bimri, on_disk, in_rule):
    name = unicodedata.normalize(on_disk, "données/a.csv")
    bimri.write(name, "")
    id = bimri.log("Séparateur : point-virgule.", "--in", unicodedata.normalize(in_rule, "données/**"))
    assert id in bimri.open(name)

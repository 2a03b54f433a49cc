#pragma once

#include <string_view>

namespace strop {

// The languages of three model families, in the order of their token ids. Their files need not list them.
inline constexpr std::string_view kWmt21Languages = "en ha is ja cs ru zh de";
inline constexpr std::string_view kM2m100Languages =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu hy "
    "id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru "
    "sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
inline constexpr std::string_view kNllbLanguages =
    "ace_Arab ace_Latn acm_Arab acq_Arab aeb_Arab afr_Latn ajp_Arab aka_Latn amh_Ethi apc_Arab arb_Arab ars_Arab "
    "ary_Arab arz_Arab asm_Beng ast_Latn awa_Deva ayr_Latn azb_Arab azj_Latn bak_Cyrl bam_Latn ban_Latn bel_Cyrl "
    "bem_Latn ben_Beng bho_Deva bjn_Arab bjn_Latn bod_Tibt bos_Latn bug_Latn bul_Cyrl cat_Latn ceb_Latn ces_Latn "
    "cjk_Latn ckb_Arab crh_Latn cym_Latn dan_Latn deu_Latn dik_Latn dyu_Latn dzo_Tibt ell_Grek eng_Latn epo_Latn "
    "est_Latn eus_Latn ewe_Latn fao_Latn pes_Arab fij_Latn fin_Latn fon_Latn fra_Latn fur_Latn fuv_Latn gla_Latn "
    "gle_Latn glg_Latn grn_Latn guj_Gujr hat_Latn hau_Latn heb_Hebr hin_Deva hne_Deva hrv_Latn hun_Latn hye_Armn "
    "ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan kab_Latn kac_Latn kam_Latn kan_Knda kas_Arab "
    "kas_Deva kat_Geor knc_Arab knc_Latn kaz_Cyrl kbp_Latn kea_Latn khm_Khmr kik_Latn kin_Latn kir_Cyrl kmb_Latn "
    "kon_Latn kor_Hang kmr_Latn lao_Laoo lvs_Latn lij_Latn lim_Latn lin_Latn lit_Latn lmo_Latn ltg_Latn ltz_Latn "
    "lua_Latn lug_Latn luo_Latn lus_Latn mag_Deva mai_Deva mal_Mlym mar_Deva min_Latn mkd_Cyrl plt_Latn mlt_Latn "
    "mni_Beng khk_Cyrl mos_Latn mri_Latn zsm_Latn mya_Mymr nld_Latn nno_Latn nob_Latn npi_Deva nso_Latn nus_Latn "
    "nya_Latn oci_Latn gaz_Latn ory_Orya pag_Latn pan_Guru pap_Latn pol_Latn por_Latn prs_Arab pbt_Arab quy_Latn "
    "ron_Latn run_Latn rus_Cyrl sag_Latn san_Deva sat_Beng scn_Latn shn_Mymr sin_Sinh slk_Latn slv_Latn smo_Latn "
    "sna_Latn snd_Arab som_Latn sot_Latn spa_Latn als_Latn srd_Latn srp_Cyrl ssw_Latn sun_Latn swe_Latn swh_Latn "
    "szl_Latn tam_Taml tat_Cyrl tel_Telu tgk_Cyrl tgl_Latn tha_Thai tir_Ethi taq_Latn taq_Tfng tpi_Latn tsn_Latn "
    "tso_Latn tuk_Latn tum_Latn tur_Latn twi_Latn tzm_Tfng uig_Arab ukr_Cyrl umb_Latn urd_Arab uzn_Latn vec_Latn "
    "vie_Latn war_Latn wol_Latn xho_Latn ydd_Hebr yor_Latn yue_Hant zho_Hans zho_Hant zul_Latn";

/// For each language its English name, its shortest ISO 639 code, and the other codes that models and clients use.
inline constexpr std::string_view kLanguageNames =
    "Afrikaans,af,afr Akan,ak,aka Albanian,sq,sqi,als Amharic,am,amh Arabic,ar,ara,arb Armenian,hy,hye "
    "Assamese,as,asm Asturian,ast Aymara,ay,aym,ayr Azerbaijani,az,aze,azj Bambara,bm,bam Bashkir,ba,bak "
    "Basque,eu,eus Belarusian,be,bel Bengali,bn,ben Bosnian,bs,bos Breton,br,bre Bulgarian,bg,bul Burmese,my,mya "
    "Cantonese,yue Catalan,ca,cat Cebuano,ceb Chichewa,ny,nya Chinese,zh,zho,cmn Croatian,hr,hrv Czech,cs,ces "
    "Danish,da,dan Dutch,nl,nld Dzongkha,dz,dzo English,en,eng Esperanto,eo,epo Estonian,et,est Ewe,ee,ewe "
    "Faroese,fo,fao Fijian,fj,fij Finnish,fi,fin French,fr,fra Frisian,fy,fry Fulah,ff,ful,fuv Gaelic,gd,gla "
    "Galician,gl,glg Ganda,lg,lug Georgian,ka,kat German,de,deu Greek,el,ell Guarani,gn,grn Gujarati,gu,guj "
    "Haitian,ht,hat Hausa,ha,hau Hebrew,he,heb,iw Hindi,hi,hin Hungarian,hu,hun Icelandic,is,isl Igbo,ig,ibo "
    "Iloko,ilo Indonesian,id,ind Irish,ga,gle Italian,it,ita Japanese,ja,jpn,jap Javanese,jv,jav Kannada,kn,kan "
    "Kanuri,kr,kau,knc Kashmiri,ks,kas Kazakh,kk,kaz Khmer,km,khm Kikuyu,ki,kik Kinyarwanda,rw,kin Kongo,kg,kon "
    "Korean,ko,kor Kurdish,ku,kur,kmr Kyrgyz,ky,kir Lao,lo,lao Latin,la,lat Latvian,lv,lav,lvs Limburgish,li,lim "
    "Lingala,ln,lin Lithuanian,lt,lit Luxembourgish,lb,ltz Macedonian,mk,mkd Malagasy,mg,mlg,plt Malay,ms,msa,zsm "
    "Malayalam,ml,mal Maltese,mt,mlt Maori,mi,mri Marathi,mr,mar Mongolian,mn,mon,khk Nepali,ne,nep,npi "
    "Norwegian,nb,nob,no,nor Nynorsk,nn,nno Occitan,oc,oci Odia,or,ori,ory Oromo,om,orm,gaz Pashto,ps,pus,pbt "
    "Pedi,nso,ns Persian,fa,fas,pes Polish,pl,pol Portuguese,pt,por Punjabi,pa,pan Quechua,qu,que,quy Romanian,ro,ron "
    "Rundi,rn,run Russian,ru,rus Samoan,sm,smo Sango,sg,sag Sanskrit,sa,san Sardinian,sc,srd Serbian,sr,srp "
    "Shona,sn,sna Sindhi,sd,snd Sinhala,si,sin Slovak,sk,slk Slovenian,sl,slv Somali,so,som Sotho,st,sot "
    "Spanish,es,spa Sundanese,su,sun Swahili,sw,swa,swh Swati,ss,ssw Swedish,sv,swe Tagalog,tl,tgl,fil Tajik,tg,tgk "
    "Tamil,ta,tam Tatar,tt,tat Telugu,te,tel Thai,th,tha Tibetan,bo,bod Tigrinya,ti,tir Tsonga,ts,tso Tswana,tn,tsn "
    "Turkish,tr,tur Turkmen,tk,tuk Twi,tw,twi Ukrainian,uk,ukr Urdu,ur,urd Uyghur,ug,uig Uzbek,uz,uzb,uzn "
    "Vietnamese,vi,vie Welsh,cy,cym Wolof,wo,wol Xhosa,xh,xho Yiddish,yi,yid,ydd Yoruba,yo,yor Zulu,zu,zul";

}  // namespace strop
